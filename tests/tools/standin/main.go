// Command standin holds the small servers that the lab needs and cannot get as real programs.
package main

import (
	"log"
	"os"
)

func main() {
	servers := map[string]func(address, directory string) error{
		"webhook":  serveWebhook,
		"registry": serveRegistry,
		"cni":      serveNetwork,
	}
	if len(os.Args) != 4 || servers[os.Args[1]] == nil {
		log.Fatal("usage: standin webhook|registry|cni ADDRESS DIRECTORY")
	}
	log.Fatal(servers[os.Args[1]](os.Args[2], os.Args[3]))
}
