// Package webhook refuses Stores that could not work.
package webhook

import (
	"context"
	"fmt"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	storev1 "example.com/go-operator/api/v1"
)

// SetupWithManager serves the webhook at /validate-example-com-v1-store, which config/webhook names.
func SetupWithManager(manager ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(manager, &storev1.Store{}).WithValidator(validator{}).Complete()
}

type validator struct{}

func (validator) ValidateCreate(_ context.Context, store *storev1.Store) (admission.Warnings, error) {
	return nil, validate(store)
}

func (validator) ValidateUpdate(_ context.Context, _, store *storev1.Store) (admission.Warnings, error) {
	return nil, validate(store)
}

func (validator) ValidateDelete(context.Context, *storev1.Store) (admission.Warnings, error) {
	return nil, nil
}

func validate(store *storev1.Store) error {
	if store.Spec.Replicas%2 == 0 {
		return fmt.Errorf("spec.replicas must be odd, so that a vote cannot tie: got %d", store.Spec.Replicas)
	}
	return nil
}
