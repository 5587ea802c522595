// Package controller runs a Deployment for each Store.
package controller

import (
	"context"
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	storev1 "example.com/go-operator/api/v1"
)

// StoreReconciler keeps each Store's Deployment and status up to date.
type StoreReconciler struct {
	client.Client
	// Image is the operand's image.
	Image string
}

// SetupWithManager has the manager reconcile a Store whenever it or its Deployment changes.
func (r *StoreReconciler) SetupWithManager(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).For(&storev1.Store{}).Owns(&appsv1.Deployment{}).Complete(r)
}

// Reconcile implements reconcile.Reconciler.
func (r *StoreReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	store := &storev1.Store{}
	if err := r.Get(ctx, request.NamespacedName, store); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if store.DeletionTimestamp != nil {
		// The garbage collector is removing the Deployment, so it must not be made again.
		return ctrl.Result{}, nil
	}

	operand := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: store.Namespace, Name: store.Name}}
	if _, err := controllerutil.CreateOrPatch(ctx, r.Client, operand, func() error {
		r.configure(operand, store)
		return ctrl.SetControllerReference(store, operand, r.Scheme())
	}); err != nil {
		return ctrl.Result{}, err
	}

	before := store.DeepCopy()
	store.Status.ObservedGeneration = store.Generation
	if !meta.SetStatusCondition(&store.Status.Conditions, readiness(operand, store)) {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, client.IgnoreNotFound(r.Status().Patch(ctx, store, client.MergeFrom(before)))
}

// configure sets single fields, since replacing the spec would undo the server's defaults on every pass.
func (r *StoreReconciler) configure(operand *appsv1.Deployment, store *storev1.Store) {
	labels := map[string]string{"example.com/store": store.Name}
	operand.Spec.Replicas = new(store.Spec.Replicas)
	operand.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
	operand.Spec.Template.Labels = labels

	pod := &operand.Spec.Template.Spec
	pod.NodeSelector = map[string]string{}
	maps.Copy(pod.NodeSelector, store.Spec.NodeSelector)
	maps.Copy(pod.NodeSelector, operandNodeSelector())
	pod.Tolerations = store.Spec.Tolerations
	if len(pod.Containers) == 0 {
		pod.Containers = []corev1.Container{{Name: "store"}}
	}
	pod.Containers[0].Image = r.Image
}

func readiness(operand *appsv1.Deployment, store *storev1.Store) metav1.Condition {
	want, have := store.Spec.Replicas, operand.Status
	condition := metav1.Condition{
		Type:               "Ready",
		Status:             metav1.ConditionFalse,
		Reason:             "RollingOut",
		Message:            fmt.Sprintf("%d of %d replicas are available", have.AvailableReplicas, want),
		ObservedGeneration: store.Generation,
	}
	// Available pods of an older template say nothing about the present one.
	current := have.ObservedGeneration == operand.Generation && have.UpdatedReplicas == have.Replicas
	if current && have.AvailableReplicas == want {
		condition.Status, condition.Reason = metav1.ConditionTrue, "Available"
	}
	return condition
}
