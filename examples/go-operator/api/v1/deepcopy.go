package v1

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// DeepCopy returns a Store that shares no memory with this one.
func (s *Store) DeepCopy() *Store {
	copied := *s
	s.ObjectMeta.DeepCopyInto(&copied.ObjectMeta)
	copied.Spec.NodeSelector = maps.Clone(s.Spec.NodeSelector)
	copied.Spec.Tolerations = slices.Clone(s.Spec.Tolerations)
	for i := range s.Spec.Tolerations {
		s.Spec.Tolerations[i].DeepCopyInto(&copied.Spec.Tolerations[i])
	}
	copied.Status.Conditions = slices.Clone(s.Status.Conditions)
	return &copied
}

// DeepCopyObject implements runtime.Object.
func (s *Store) DeepCopyObject() runtime.Object {
	return s.DeepCopy()
}

// DeepCopyObject implements runtime.Object.
func (l *StoreList) DeepCopyObject() runtime.Object {
	copied := *l
	l.ListMeta.DeepCopyInto(&copied.ListMeta)
	copied.Items = slices.Clone(l.Items)
	for i := range l.Items {
		copied.Items[i] = *l.Items[i].DeepCopy()
	}
	return &copied
}
