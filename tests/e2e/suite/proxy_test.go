package e2e

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/cluster-api/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objectByObjectProxy retries only the object of a template that failed. The framework applies the whole template again, and that
// update strips the references which the topology controller has added to the Cluster by then. The Cluster then gets a second
// control plane, and never comes up.
type objectByObjectProxy struct{ framework.ClusterProxy }

func (p objectByObjectProxy) CreateOrUpdate(ctx context.Context, resources []byte, options ...framework.CreateOrUpdateOption) error {
	objects, err := yaml.ToUnstructured(resources)
	if err != nil {
		return err
	}
	logAndRetry := func(err error) bool {
		GinkgoWriter.Printf("Applying an object again after: %v\n", err)
		return true
	}
	for _, object := range objects {
		text, err := object.MarshalJSON()
		if err != nil {
			return err
		}
		apply := func() error { return p.ClusterProxy.CreateOrUpdate(ctx, text, options...) }
		if err := retry.OnError(wait.Backoff{Steps: 20, Duration: time.Second}, logAndRetry, apply); err != nil {
			return err
		}
	}
	return nil
}

// impatientProxy spares a failed spec the three to six minutes for which it would try to dump a dead workload cluster.
// Those tries dump nothing either.
type impatientProxy struct{ framework.ClusterProxy }

func (p impatientProxy) GetWorkloadCluster(ctx context.Context, namespace, name string, options ...framework.Option) framework.ClusterProxy {
	if CurrentSpecReport().Failed() && runScript(ctx, "workload_answers", map[string]string{"NAMESPACE": namespace}) != nil {
		return emptyCluster{}
	}
	return p.ClusterProxy.GetWorkloadCluster(ctx, namespace, name, options...)
}

// emptyCluster has what a dump calls, and nothing else.
type emptyCluster struct{ framework.ClusterProxy }

func (emptyCluster) GetClient() client.Client { return emptyClient{} }

type emptyClient struct{ client.Client }

func (emptyClient) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }
