// Package v1 is the Store API. It is small enough to do without controller-gen, so change
// deepcopy.go and config/crd together with these types.
package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is where the API server serves Stores.
var GroupVersion = schema.GroupVersion{Group: "example.com", Version: "v1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Store{}, &StoreList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Store asks for a replicated data store.
type Store struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   StoreSpec   `json:"spec"`
	Status StoreStatus `json:"status,omitzero"`
}

// StoreSpec is what the user wants.
type StoreSpec struct {
	// Replicas must be odd, so that a vote cannot tie.
	Replicas int32 `json:"replicas"`
	// NodeSelector and Tolerations say where the store's pods may run.
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
}

// StoreStatus is what the controller last saw.
type StoreStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// StoreList is a list of Stores.
type StoreList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Store `json:"items"`
}
