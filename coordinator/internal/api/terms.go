package api

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/terms"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// termsService serves the RPCs on the cluster's terms, which are its prices and limits.
type termsService struct {
	assayv1.UnimplementedTermsServiceServer
}

// GetTerms returns the cluster's terms. For an admin, it adds each coordinator's flags that differ from those terms.
func (termsService) GetTerms(ctx context.Context, _ *assayv1.GetTermsRequest) (*assayv1.GetTermsResponse, error) {
	l := leaderOf(ctx)
	reply := &assayv1.GetTermsResponse{Terms: l.Terms(), OverruledFlags: map[string]*assayv1.Terms{}}
	if !gate.CallerOf(ctx).Admin {
		return reply, nil
	}
	ids, flags := l.FlagsByCoordinator()
	for i, id := range ids {
		if overruled := terms.Differing(flags[i], reply.GetTerms()); proto.Size(overruled) > 0 {
			reply.OverruledFlags[id] = overruled
		}
	}
	return reply, nil
}

// SetTerms changes the terms that the request sets, and returns all of the cluster's terms.
func (termsService) SetTerms(ctx context.Context, r *assayv1.SetTermsRequest) (*assayv1.SetTermsResponse, error) {
	l := leaderOf(ctx)
	if err := l.RequireUpgrade("a change of the terms"); err != nil {
		return nil, err
	}
	set := &replicapb.SetTerms{Terms: terms.Overlay(r.GetTerms())} // Overlay drops the fields that are no terms
	err := l.ChangeTerms(r.GetTerms(), func() error {
		_, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_SetTerms{SetTerms: set}})
		if err == nil {
			l.Log.Info("the terms have changed", "terms", set.GetTerms(), "by", gate.CallerOf(ctx).Name())
		}
		return err
	})
	return &assayv1.SetTermsResponse{Terms: l.Terms()}, err
}
