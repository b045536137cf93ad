package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	"github.com/assay/assay/internal/wire/login"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An oldCluster is a stand-in for a coordinator of the first release, which cannot recognize a token.
type oldCluster struct {
	assayv1.UnimplementedClusterServiceServer
	assayv1.UnimplementedJobServiceServer
	addr, join string
	gotToken   atomic.Bool
}

func startOldCluster(t *testing.T) *oldCluster {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	jobtest.Check(t, err)
	c, dir := &oldCluster{addr: listener.Addr().String()}, t.TempDir()
	_, founded, _ := execute(t, "init", "--dir", dir, "--hosts", c.addr)
	c.join = founded["join"].(string)
	own, err := pki.Load(filepath.Join(dir, "coordinator-1"))
	jobtest.Check(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(own.Server())))
	assayv1.RegisterClusterServiceServer(server, c)
	assayv1.RegisterJobServiceServer(server, c)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
	return c
}

func (c *oldCluster) FindLeader(context.Context, *assayv1.FindLeaderRequest) (*assayv1.FindLeaderResponse, error) {
	return &assayv1.FindLeaderResponse{ClusterId: "old", Leader: c.addr}, nil
}

func (c *oldCluster) ListJobs(ctx context.Context, _ *assayv1.ListJobsRequest) (*assayv1.ListJobsResponse, error) {
	c.gotToken.Store(len(metadata.ValueFromIncomingContext(ctx, "authorization")) > 0)
	return new(assayv1.ListJobsResponse), nil
}

func writeLogin(t *testing.T, path, join, token string) {
	text, err := json.Marshal(login.Login{Format: login.Format, Join: join, Token: token})
	jobtest.Check(t, errors.Join(err, os.WriteFile(path, text, 0o600)))
}

func TestAnOldClusterGetsOnlyATokenThatWasGivenWithItsJoinString(t *testing.T) {
	c, token := startOldCluster(t), secret.New(secret.Token).Reveal()
	loginFile := filepath.Join(t.TempDir(), "context.json")
	writeLogin(t, loginFile, c.join, secret.New(secret.Token).Reveal())
	tokenFile, bothFile := jobtest.File(t, "token: "+token), jobtest.File(t, "token: "+token+"\njoin: "+c.join)
	for name, test := range map[string]struct {
		tokenVariable, joinVariable string
		flags                       []string
		sent                        bool
	}{
		"both in variables":             {token, c.join, nil, true},
		"both in a file":                {"", "", []string{"--config", bothFile}, true},
		"both typed":                    {"", "", []string{"--token", token, "--join", c.join}, true},
		"a variable, and a login":       {token, "", nil, false},
		"a variable, and a typed join":  {token, "", []string{"--join", c.join}, false},
		"a file, and a login":           {"", "", []string{"--config", tokenFile}, false},
		"a file, and a typed join":      {"", "", []string{"--config", tokenFile, "--join", c.join}, false},
		"a file, and a join's variable": {"", c.join, []string{"--config", tokenFile}, false},
	} {
		t.Setenv("ASSAY_TOKEN", test.tokenVariable)
		t.Setenv("ASSAY_JOIN", test.joinVariable)
		c.gotToken.Store(false)
		_, _, log := execute(t, append([]string{"job", "list", "--context", loginFile}, test.flags...)...)
		if c.gotToken.Load() != test.sent || strings.Contains(log, "so it was not sent") == test.sent {
			t.Errorf("%s: the cluster got the token: %v, and the log is %q", name, c.gotToken.Load(), log)
		}
	}
}

func TestLoggingOutLeavesNoCopyOfTheToken(t *testing.T) {
	_, founded, _ := execute(t, "init", "--dir", t.TempDir(), "--hosts", "127.0.0.1")
	dir := t.TempDir()
	path, join := filepath.Join(dir, "context.json"), founded["join"].(string)
	same, other := filepath.Join(dir, "context.kept-1.json"), filepath.Join(dir, "context.kept-2.json")
	for file, token := range map[string]string{path: "first", same: "first", other: "second"} {
		writeLogin(t, file, join, token)
	}
	execute(t, "logout", "--context", path)
	for file, gone := range map[string]bool{path: true, same: true, other: false} {
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) != gone {
			t.Errorf("%s should be gone: %v; looking for it gave the error %v", file, gone, err)
		}
	}
}
