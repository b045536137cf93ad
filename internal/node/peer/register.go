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

// A Registration says how a peer's key came to be registered.
type Registration struct {
	// Earlier is set if the key was registered before the call of Register.
	Earlier bool
	// Invited is set if an invitation admitted the key.
	Invited bool
	// Work is the effort that the proof of work took, if the peer made one.
	Work pow.Progress
}

// String describes the registration in words that complete a sentence about the key, such as "was registered already".
func (r Registration) String() string {
	switch {
	case r.Earlier:
		return "was registered already"
	case r.Invited:
		return "is registered, by invitation"
	}
	return fmt.Sprintf("is registered, by a proof of work that took %d hashes in %.1fs",
		r.Work.Tried, r.Work.Elapsed.Seconds())
}

var errRegistered = errors.New("this key is registered already")

// invited reports whether the peer's join string holds an invitation.
func (l *Link) invited() bool { return l.join != nil && l.join.Invitation.ID != "" }

// Register has the cluster admit the peer's key in a role. It presents the invitation in the join string if there is
// one. Otherwise it makes a proof of work, and calls report with the proof's progress.
func (l *Link) Register(ctx context.Context, role assayv1.Role, report func(pow.Progress)) (Registration, error) {
	if route, err := l.Cluster.FindLeader(ctx); err == nil {
		l.saveAddrs(route.Coordinators)
	}
	for {
		registration, err := l.tryRegister(ctx, role, report)
		switch status.Code(err) {
		case codes.AlreadyExists:
			return Registration{Earlier: true}, nil
		case codes.Aborted: // the challenge is stale
			l.config.Logger.Info("solving again", "cause", status.Convert(err).Message())
		default:
			return registration, err
		}
	}
}

// tryRegister sends the cluster one request to register, with the peer's invitation or a new proof of work.
func (l *Link) tryRegister(
	ctx context.Context, role assayv1.Role, report func(pow.Progress),
) (registration Registration, err error) {
	request := &assayv1.RegisterRequest{Role: role, PayoutAddress: l.config.Payout, RequestId: rand.Text()}
	registration.Invited = l.invited()
	if registration.Invited {
		request.Credential = &assayv1.RegisterRequest_Invitation{Invitation: l.join.Invitation.Reveal()}
	} else {
		var proof pow.Proof
		freshPuzzle := func() (pow.Puzzle, error) { return l.fetchPuzzle(ctx, role) }
		proof, registration.Work, err = l.newSolver(ctx, report).Solve(ctx, freshPuzzle)
		// A key that is registered already still sends the request, since its payout address may be new.
		if err != nil && !errors.Is(err, errRegistered) {
			return registration, err
		}
		request.Credential = &assayv1.RegisterRequest_Proof{
			Proof: &assayv1.ProofOfWork{Challenge: proof.Challenge, Nonce: proof.Nonce, Digest: proof.Digest},
		}
	}
	_, err = client.Call(ctx, l.Cluster, assayv1.NewRegistrationServiceClient,
		assayv1.RegistrationServiceClient.Register, request)
	return registration, err
}

// newSolver returns a solver of proofs of work that runs on the peer's GPUs, or on its CPU if it has none. A search
// heats a GPU as a task does, so the solver pauses while a GPU is over one of its owner's limits.
func (l *Link) newSolver(ctx context.Context, report func(pow.Progress)) pow.Solver {
	solver := pow.Solver{Threads: l.config.Threads, UpdateInterval: l.config.UpdateInterval}
	for _, d := range l.devices {
		solver.Devices = append(solver.Devices, d)
		solver.UpdateInterval = cmp.Or(l.config.CUDA.UpdateInterval, gpu.DefaultUpdateInterval)
	}
	governor, sometimes := gpu.Governor{Config: l.config.CUDA}, rate.Sometimes{Interval: protocol.NoticeInterval}
	solver.Report = func(p pow.Progress) {
		report(p)
		sometimes.Do(func() {
			reason := governor.Observe(l.devices.Read())
			if reason != "" {
				l.config.Logger.Info("the proof of work is paused: " + reason)
			}
			for reason != "" && wait.For(ctx, protocol.NoticeInterval) == nil {
				reason = governor.Observe(l.devices.Read())
			}
		})
	}
	return solver
}

// fetchPuzzle asks the leader for a fresh challenge. It returns errRegistered if the peer's key needs no proof of work.
func (l *Link) fetchPuzzle(ctx context.Context, role assayv1.Role) (pow.Puzzle, error) {
	reply, err := client.Call(ctx, l.Cluster, assayv1.NewRegistrationServiceClient,
		assayv1.RegistrationServiceClient.GetChallenge, &assayv1.GetChallengeRequest{Role: role})
	if reply.GetRegistered() {
		err = errRegistered
	}
	return pow.NewPuzzle(reply.GetChallenge(), l.key.Public(), reply.GetDifficulty()), err
}
