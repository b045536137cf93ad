package api

import (
	"context"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type workService struct {
	assayv1.UnimplementedWorkServiceServer
}

func (workService) Work(stream fleet.Stream) error {
	caller := gate.CallerOf(stream.Context())
	return leaderOf(stream.Context()).Fleet.Serve(stream, caller.Key, caller.Subnet)
}

type registrationService struct {
	assayv1.UnimplementedRegistrationServiceServer
}

func (registrationService) GetChallenge(ctx context.Context, r *assayv1.GetChallengeRequest) (*assayv1.GetChallengeResponse, error) {
	return leaderOf(ctx).Challenge(ctx, r.GetRole())
}

func (registrationService) Register(ctx context.Context, r *assayv1.RegisterRequest) (*assayv1.RegisterResponse, error) {
	return &assayv1.RegisterResponse{PeerId: gate.CallerOf(ctx).Key.ID()}, leaderOf(ctx).Register(ctx, r)
}
