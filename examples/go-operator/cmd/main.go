// The manager runs the Store controller and its admission webhook.
package main

import (
	"cmp"
	"errors"
	"flag"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	storev1 "example.com/go-operator/api/v1"
	"example.com/go-operator/internal/controller"
	"example.com/go-operator/internal/webhook"
)

func main() {
	leaderElect := flag.Bool("leader-elect", false, "Reconcile only while holding the lease.")
	probeAddress := flag.String("health-probe-bind-address", ":8081", "Where to serve /healthz and /readyz.")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	if err := run(*leaderElect, *probeAddress); err != nil {
		ctrl.Log.Error(err, "The manager failed")
		os.Exit(1)
	}
}

func run(leaderElect bool, probeAddress string) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(appsv1.AddToScheme(scheme), storev1.AddToScheme(scheme)); err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                 scheme,
		Metrics:                metrics.Options{BindAddress: "0"},
		HealthProbeBindAddress: probeAddress,
		LeaderElection:         leaderElect,
		LeaderElectionID:       "stores.example.com",
		// A successor need not wait out the lease. This is safe because the process ends when Start returns.
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return err
	}

	reconciler := &controller.StoreReconciler{
		Client: manager.GetClient(),
		Image:  cmp.Or(os.Getenv("OPERAND_IMAGE"), "example.com/operand:1"),
	}
	if err := errors.Join(
		reconciler.SetupWithManager(manager),
		webhook.SetupWithManager(manager),
		manager.AddHealthzCheck("ping", healthz.Ping),
		// The Service must not send admission requests to a pod that cannot answer them yet.
		manager.AddReadyzCheck("webhook", manager.GetWebhookServer().StartedChecker()),
	); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}
