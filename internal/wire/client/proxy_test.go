package client

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Go reads HTTPS_PROXY once for each process, so the test runs itself again with that variable.
func TestAProxyIsNamedWhenItFailsAndADirectConnectionAvoidsIt(t *testing.T) {
	const marker = "PROXY_UNDER_TEST"
	proxyAddr := os.Getenv(marker)
	if proxyAddr == "" {
		proxy := httptest.NewServer(http.NotFoundHandler())
		defer proxy.Close()
		addr := proxy.Listener.Addr().String()
		again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		again.Env = []string{marker + "=" + addr, "HTTPS_PROXY=http://ada:s3cret@" + addr}
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	certificate, err := identity.NewKey().Certificate()
	jobtest.Check(t, err)
	// With its capital, this name is on loopback but is not exempt from the proxy.
	addr := strings.Replace(serveNothing(t, grpc.Creds(credentials.NewServerTLSFromCert(certificate))),
		"127.0.0.1", "Localhost", 1)
	secured := Credentials{TLS: &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}}

	cluster, err := New([]string{addr}, secured)
	jobtest.Check(t, err)
	defer cluster.Close()
	_, err = cluster.FindLeader(t.Context())
	if said := status.Convert(err).Message(); !strings.Contains(said, proxyAddr) || strings.Contains(said, "s3cret") {
		t.Errorf("got %q, want the proxy's address without its password", said)
	}

	conn, err := DialDirectly(addr, secured)
	jobtest.Check(t, err)
	defer func() { _ = conn.Close() }()
	_, err = assayv1.NewClusterServiceClient(conn).FindLeader(t.Context(), new(assayv1.FindLeaderRequest))
	if status.Code(err) != codes.Unimplemented {
		t.Errorf("the direct call did not reach the server: %v", err)
	}
}
