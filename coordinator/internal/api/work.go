package api

import (
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// workService serves the one stream over which a peer gets tasks and returns results.
type workService struct {
	assayv1.UnimplementedWorkServiceServer
}

// Work hands a peer's stream to the leader's fleet, which runs it until the peer leaves or the term ends.
func (workService) Work(stream fleet.Stream) error {
	caller := gate.CallerOf(stream.Context())
	return leaderOf(stream.Context()).Fleet.Serve(stream, caller.Key, caller.Subnet)
}
