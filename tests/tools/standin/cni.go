package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount"

const networkTemplate = `{
  "cniVersion": "0.3.1",
  "name": "kindnet",
  "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam-state", "routes": [{"dst": "0.0.0.0/0"}], "ranges": [[{"subnet": %q}]]}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}`

type node struct {
	Spec   struct{ PodCIDR string }
	Status struct {
		Addresses []struct{ Type, Address string }
	}
}

func (n node) internalIPv4() string {
	for _, address := range n.Status.Addresses {
		if address.Type == "InternalIP" && net.ParseIP(address.Address).To4() != nil {
			return address.Address
		}
	}
	return ""
}

// serveNetwork does kindnetd's job on the node with this address: it writes the CNI configuration into the directory, and
// routes each other node's Pod CIDR to that node.
func serveNetwork(address, directory string) error {
	authority, err := os.ReadFile(filepath.Join(serviceAccount, "ca.crt"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}

	configured := map[string]string{}
	for ticks := time.Tick(2 * time.Second); ; <-ticks {
		nodes, err := listNodes(client)
		if err != nil {
			log.Printf("Failed to get nodes, retrying after error: %v", err)
		}
		for _, n := range nodes {
			cidr, nodeAddress := n.Spec.PodCIDR, n.internalIPv4()
			if cidr == "" || nodeAddress == "" || configured[cidr] == nodeAddress {
				continue
			}
			if nodeAddress == address {
				err = os.WriteFile(filepath.Join(directory, "10-kindnet.conflist"), fmt.Appendf(nil, networkTemplate, cidr), 0o644)
			} else {
				err = exec.Command("/bin/busybox", "ip", "route", "replace", cidr, "via", nodeAddress).Run()
			}
			if err != nil {
				log.Printf("Failed to configure %s for node %s: %v", cidr, nodeAddress, err)
				continue
			}
			log.Printf("Node %s has CIDR %s", nodeAddress, cidr)
			configured[cidr] = nodeAddress
		}
	}
}

func listNodes(client *http.Client) ([]node, error) {
	token, err := os.ReadFile(filepath.Join(serviceAccount, "token"))
	if err != nil {
		return nil, err
	}
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	request, err := http.NewRequest(http.MethodGet, "https://"+server+"/api/v1/nodes?resourceVersion=0", nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the API server answered %s", response.Status)
	}
	var list struct{ Items []node }
	err = json.NewDecoder(response.Body).Decode(&list)
	return list.Items, err
}
