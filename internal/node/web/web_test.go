package web

import (
	"net"
	"testing"

	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A local cluster reserves a port before it listens there, so a page that took the port would stop the cluster.
func TestAutoPassesOverAPortThatALocalClusterHasReserved(t *testing.T) {
	ports, err := loopback.Reserve(1, 0)
	jobtest.Check(t, err)
	defer ports.Release()
	reserved, err := net.ResolveTCPAddr("tcp", ports.Addrs()[0])
	jobtest.Check(t, err)

	page, err := Listen(Auto, reserved.Port, "")
	jobtest.Check(t, err)
	defer func() { jobtest.Check(t, page.Close()) }()
	clusters, err := Listen(reserved.String(), 0, "")
	if err != nil {
		t.Fatalf("the page is at %v, and the cluster cannot listen on its own port: %v", page.Addr(), err)
	}
	jobtest.Check(t, clusters.Close())
}
