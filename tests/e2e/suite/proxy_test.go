package e2e

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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
