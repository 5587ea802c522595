"""A web page, as a parser reads it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self._texts = set(), [], []
        self.feed(source)
        self.close()
        self.text = "\n".join(self._texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, name):
        return [value for key, value in self.attributes if key == name]
