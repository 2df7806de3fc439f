// Command cert-manager runs cert-manager's own controllers. Their upstream commands are in modules that cannot be imported.
//
// Usage: cert-manager controller|cainjector
package main

import (
	"log"
	"os"

	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

func main() {
	ctrl.SetLogger(klog.Background())
	ctx := ctrl.SetupSignalHandler()
	var err error
	switch {
	case len(os.Args) == 2 && os.Args[1] == "controller":
		err = issueCertificates(ctx)
	case len(os.Args) == 2 && os.Args[1] == "cainjector":
		err = injectAuthorities(ctx)
	default:
		log.Fatal("usage: cert-manager controller|cainjector")
	}
	if err != nil {
		log.Fatal(err)
	}
}
