package peer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pow"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Registration is how a key came to be registered.
type Registration struct {
	// Earlier means that it was already.
	Earlier, Invited bool
	// Work is that of the proof, if one was made.
	Work pow.Progress
}

// String reads on from the peer's name.
func (r Registration) String() string {
	switch {
	case r.Earlier:
		return "was registered already"
	case r.Invited:
		return "is registered, by invitation"
	}
	return fmt.Sprintf("is registered, by a proof of work that took %d hashes in %.1fs", r.Work.Tried, r.Work.Elapsed.Seconds())
}

var errRegistered = errors.New("this key is registered already")

func (l *Link) invited() bool { return l.join != nil && l.join.Invitation.ID != "" }

// Register has the key admitted in a role: by the invitation in the join string, or else by a proof
// of work, whose progress it reports.
func (l *Link) Register(ctx context.Context, role assayv1.Role, report func(pow.Progress)) (done Registration, err error) {
	route, err := l.Cluster.FindLeader(ctx)
	if err == nil {
		l.remember(route.Coordinators)
	}
	for {
		request := &assayv1.RegisterRequest{Role: role, PayoutAddress: l.config.Payout, RequestId: rand.Text()}
		if done.Invited, err = l.invited(), nil; done.Invited {
			request.Credential = &assayv1.RegisterRequest_Invitation{Invitation: l.join.Invitation.Reveal()}
		} else {
			var proof pow.Proof
			proof, done.Work, err = l.solver(ctx, report).Solve(ctx, func() (pow.Puzzle, error) { return l.puzzle(ctx, role) })
			request.Credential = &assayv1.RegisterRequest_Proof{Proof: &assayv1.ProofOfWork{Challenge: proof.Challenge, Nonce: proof.Nonce, Digest: proof.Digest}}
		}
		if err == nil || errors.Is(err, errRegistered) { // the payout address may be new
			_, err = client.Call(ctx, l.Cluster, assayv1.NewRegistrationServiceClient, assayv1.RegistrationServiceClient.Register, request)
		}
		switch status.Code(err) {
		case codes.AlreadyExists:
			return Registration{Earlier: true}, nil
		case codes.Aborted:
			l.config.Logger.Info("solving again", "cause", status.Convert(err).Message())
		default:
			return done, err
		}
	}
}

func (l *Link) solver(ctx context.Context, report func(pow.Progress)) pow.Solver {
	s := pow.Solver{Threads: l.config.Threads, UpdateInterval: l.config.UpdateInterval}
	for _, d := range l.devices {
		s.Devices, s.UpdateInterval = append(s.Devices, d), cmp.Or(l.config.CUDA.UpdateInterval, gpu.DefaultUpdateInterval)
	}
	// A search heats a card as a task does.
	governor, sometimes := gpu.Governor{Config: l.config.CUDA}, rate.Sometimes{Interval: protocol.NoticeInterval}
	s.Report = func(p pow.Progress) {
		report(p)
		sometimes.Do(func() {
			why := governor.Observe(l.devices.Read())
			if why != "" {
				l.config.Logger.Info("the proof of work is paused: " + why)
			}
			for why != "" && wait.For(ctx, protocol.NoticeInterval) == nil {
				why = governor.Observe(l.devices.Read())
			}
		})
	}
	return s
}

func (l *Link) puzzle(ctx context.Context, role assayv1.Role) (pow.Puzzle, error) {
	reply, err := client.Call(ctx, l.Cluster, assayv1.NewRegistrationServiceClient, assayv1.RegistrationServiceClient.GetChallenge,
		&assayv1.GetChallengeRequest{Role: role})
	if reply.GetRegistered() {
		err = errRegistered
	}
	return pow.NewPuzzle(reply.GetChallenge(), l.key.Public(), reply.GetDifficulty()), err
}
