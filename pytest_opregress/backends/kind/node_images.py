"""The images that a kind cluster's nodes have been given."""

from pytest_opregress.backends.kind.engine import Engine
from pytest_opregress.backends.kind.provisioner import GuardedKindCluster
from pytest_opregress.cluster.images import split_image
from pytest_opregress.kube.image_names import qualified_name


class NodeImages:
    """Loads the engine's images into the nodes, each once. The `KindPlane` holds it, since they outlast a test."""

    def __init__(self, engine: Engine, kind: GuardedKindCluster) -> None:
        self.engine, self._kind = engine, kind
        self._loaded: dict[str, str] = {}  # each name, and the id that was loaded under it

    def load(self, image: str) -> str | None:
        """The name under which the nodes now have the engine's image; None if the engine lacks it."""
        image_id = self.engine.image_id(image)
        if image_id is None:
            return None
        if split_image(image)[1] in ("", ":latest") or "@" in image or not self.engine.has_exactly(image):
            image = self.engine.name_by_content(image, image_id)
        if self._loaded.get(image) != image_id:
            self._kind.load(image)
            self._loaded[image] = image_id
        return image

    def load_as_named(self, image: str) -> bool:
        """For an image that a pod already names. False if the engine lacks it."""
        if image not in self._loaded and (image_id := self.engine.image_id(qualified_name(image))):
            self._kind.load(image)
            self._loaded[image] = image_id
        return image in self._loaded
