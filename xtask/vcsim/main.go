// Command vcsim serves govmomi's vCenter simulator, which Debian packages as a library only.
// Its flags, and the line that it prints once it listens, are a subset of the standard vcsim's.
package main

import (
	"crypto/tls"
	"flag"
	"fmt"
	"log"
	"net/url"
	"os"
	"os/signal"
	"syscall"

	"github.com/vmware/govmomi/simulator"

	// Each adds its endpoints: storage policies, cluster modules, and tags.
	_ "github.com/vmware/govmomi/pbm/simulator"
	_ "github.com/vmware/govmomi/vapi/cluster/simulator"
	_ "github.com/vmware/govmomi/vapi/simulator"
)

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	model := simulator.VPX()
	about := &model.ServiceContent.About
	address := flag.String("l", "127.0.0.1:8989", "address to listen on")
	certificateFile := flag.String("tlscert", "", "TLS certificate, as a PEM file (required)")
	keyFile := flag.String("tlskey", "", "the certificate's key, as a PEM file (required)")
	username := flag.String("username", "user", "the one account's name")
	password := flag.String("password", "pass", "its password")
	flag.StringVar(&about.ApiVersion, "api-version", about.ApiVersion, "API version to report")
	flag.IntVar(&model.Datacenter, "dc", model.Datacenter, "number of datacenters")
	flag.IntVar(&model.Cluster, "cluster", model.Cluster, "number of compute clusters in a datacenter")
	flag.IntVar(&model.Datastore, "ds", model.Datastore, "number of datastores")
	flag.IntVar(&model.Machine, "vm", model.Machine, "number of VMs in a resource pool")
	flag.IntVar(&model.OpaqueNetwork, "nsx", model.OpaqueNetwork, "number of NSX opaque networks")
	flag.IntVar(&model.PortgroupNSX, "pg-nsx", model.PortgroupNSX, "number of NSX port groups")
	flag.Parse()

	certificate, err := tls.LoadX509KeyPair(*certificateFile, *keyFile)
	if err != nil {
		return fmt.Errorf("load -tlscert and -tlskey: %w", err)
	}
	defer model.Remove()
	if err := model.Create(); err != nil {
		return fmt.Errorf("create the inventory: %w", err)
	}

	service := model.Service
	service.Listen = &url.URL{Host: *address, User: url.UserPassword(*username, *password)}
	service.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	service.RegisterEndpoints = true
	fmt.Printf("export GOVC_URL=%s GOVC_SIM_PID=%d\n", service.NewServer().URL, os.Getpid())

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
	return nil
}
