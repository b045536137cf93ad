package api

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// machineService serves the RPC by which someone who lends machines watches them.
type machineService struct {
	assayv1.UnimplementedMachineServiceServer
	node *replica.Node
}

// GetMachines returns the status and the balances of each peer whose watch code is good.
func (s machineService) GetMachines(
	ctx context.Context, r *assayv1.GetMachinesRequest,
) (*assayv1.GetMachinesResponse, error) {
	const maxCodes = 100 // Anyone may call, and each code costs the check of a signature.
	if len(r.GetCodes()) > maxCodes {
		return nil, invalid("codes", "has %d codes, and one call takes %d", len(r.GetCodes()), maxCodes)
	}
	l, reply := leaderOf(ctx), new(assayv1.GetMachinesResponse)
	good := map[*assayv1.Machine]identity.WatchCode{}
	for _, text := range r.GetCodes() {
		m := new(assayv1.Machine)
		reply.Machines = append(reply.Machines, m)
		if code, err := identity.ParseWatchCode(l.ClusterID, text); err != nil {
			m.Refusal = err.Error()
		} else {
			good[m] = code
		}
	}
	records := map[*assayv1.Machine]*replicapb.Peer{}
	err := s.node.State.View(func(tx *state.Tx) {
		for m, code := range good {
			id := code.Key.ID()
			record := tx.Peer(id)
			if m.Refusal = whyLapsed(code, record); m.GetRefusal() != "" {
				continue
			} else if record == nil && l.Secured {
				m.Refusal = "the code's key has never joined this cluster"
				continue
			} else if record == nil { // Without TLS, a peer has no record until it has a name or has worked.
				record = &replicapb.Peer{Id: id}
			}
			records[m], m.Balances, m.ExpireTime = record, balancesOf(l, tx, id), timestamppb.New(code.Expires)
		}
		if len(records) > 0 {
			reply.Treasury = l.Treasurer.Status(tx, false)
		}
	})
	for m, record := range records { // The fleet's lock is never taken inside a view of the state.
		l.Fleet.DescribeMachine(m, record)
		m.Peer.Referee, m.Peer.ProbationTasks = record.GetReferee(), probationTasks(record, l.Secured)
	}
	return reply, err
}

// whyLapsed says why a watch code with a right signature is no longer good, or returns "".
func whyLapsed(code identity.WatchCode, record *replicapb.Peer) string {
	switch {
	case code.Series < record.GetWatchSeries():
		return "the code has been revoked; assay worker watch prints another"
	case !time.Now().Before(code.Expires):
		return "the code has expired; assay worker watch prints another"
	}
	return ""
}
