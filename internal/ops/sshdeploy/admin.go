package sshdeploy

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ownCluster returns an admin's client of the cluster that the cluster's directory describes.
func (r *rollout) ownCluster() (*client.Cluster, error) {
	text, readErr := os.ReadFile(filepath.Join(r.Cluster, joinFile))
	join, parseErr := client.ParseJoin(string(text))
	if err := cmp.Or(readErr, parseErr); err != nil {
		return nil, err
	}
	return r.asAdmin(join)
}

// asAdmin returns a client of the cluster at join, which uses the admin token in the cluster's directory.
func (r *rollout) asAdmin(join client.Join) (*client.Cluster, error) {
	path := filepath.Join(r.Cluster, adminTokenFile)
	text, readErr := os.ReadFile(path)
	token, parseErr := secret.Parse(secret.Token, string(text))
	if err := cmp.Or(readErr, parseErr); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return client.New(join.Addrs, client.Credentials{TLS: pki.Client(join.Authority, nil), Token: token})
}

// invitation asks the cluster for an invitation that admits one peer within an hour, and returns the service's join
// string with that invitation in it.
func (r *rollout) invitation(ctx context.Context, s service) (client.Join, error) {
	cluster, err := r.asAdmin(s.join)
	if err != nil {
		return s.join, err
	}
	defer cluster.Close()
	request := &assayv1.CreateInvitationRequest{
		Kind:      assayv1.InvitationKind_INVITATION_KIND_WORKER,
		Lifetime:  durationpb.New(time.Hour),
		RequestId: rand.Text(),
	}
	if s.referee {
		request.Kind = assayv1.InvitationKind_INVITATION_KIND_REFEREE
	} else if s.role == "verifier" {
		request.Kind = assayv1.InvitationKind_INVITATION_KIND_VERIFIER
	}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.CreateInvitation, request)
	if err != nil {
		return s.join, fmt.Errorf(
			"no invitation for its %s: %s; this machine must reach the coordinators, or else give --join",
			s.role, status.Convert(err).Message())
	}
	s.join.Invitation, err = secret.Parse(secret.Invitation, reply.GetSecret())
	return s.join, err
}

// addToGroup adds a coordinator from assay cert add to the running Raft group, since that coordinator cannot become
// ready before then. If this machine cannot act as the admin, addToGroup leaves that to the operator.
func (r *rollout) addToGroup(ctx context.Context, h *host, s service) error {
	if s.joiner == nil || h.processes[coordinator].State == up {
		return nil
	}
	var group *assayv1.GetClusterResponse
	cluster, err := r.ownCluster()
	if err == nil {
		defer cluster.Close()
		group, err = cluster.Status(ctx)
	}
	if err != nil {
		r.Note(fmt.Sprintf("%s: unless its coordinator is in the group already, run assay cluster add %s %s now, "+
			"which this command cannot do: %s", h.name, s.joiner.GetId(), s.joiner.GetAddr(),
			status.Convert(err).Message()))
		return nil
	}
	if slices.ContainsFunc(group.GetCoordinators(), func(c *assayv1.Coordinator) bool {
		return c.GetId() == s.joiner.GetId() && !c.GetJoining()
	}) {
		return nil
	}
	r.Note(h.name + ": adding its coordinator to the group")
	_, err = client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.AddCoordinator,
		s.joiner)
	if err != nil {
		return fmt.Errorf("the host's coordinator was not added: %s; see %s there",
			status.Convert(err).Message(), h.logOf(coordinator))
	}
	return nil
}
