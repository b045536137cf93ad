package api

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/terms"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type termsService struct {
	assayv1.UnimplementedTermsServiceServer
}

func (termsService) GetTerms(ctx context.Context, _ *assayv1.GetTermsRequest) (*assayv1.GetTermsResponse, error) {
	return leaderOf(ctx).GetTerms(ctx), nil
}

func (termsService) SetTerms(ctx context.Context, r *assayv1.SetTermsRequest) (*assayv1.SetTermsResponse, error) {
	l := leaderOf(ctx)
	err := l.SetTerms(ctx, r)
	return &assayv1.SetTermsResponse{Terms: l.Terms()}, err
}

// GetTerms returns the terms in force, and for an admin the flags that they overrule.
func (l leading) GetTerms(ctx context.Context) *assayv1.GetTermsResponse {
	reply := &assayv1.GetTermsResponse{Terms: l.Terms(), OverruledFlags: map[string]*assayv1.Terms{}}
	if !gate.CallerOf(ctx).Admin {
		return reply
	}
	ids, flags := l.FlagsByCoordinator()
	for i, id := range ids {
		if overruled := terms.Differing(flags[i], reply.GetTerms()); proto.Size(overruled) > 0 {
			reply.OverruledFlags[id] = overruled
		}
	}
	return reply
}

// SetTerms changes some of the terms.
func (l leading) SetTerms(ctx context.Context, r *assayv1.SetTermsRequest) error {
	if err := l.RequireUpgrade("a change of the terms"); err != nil {
		return err
	}
	return l.ChangeTerms(r.GetTerms(), func() error {
		set := &replicapb.SetTerms{Terms: terms.Overlay(r.GetTerms())}
		if _, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_SetTerms{SetTerms: set}}); err != nil {
			return err
		}
		l.Log.Info("the terms have changed", "terms", set.GetTerms(), "by", gate.CallerOf(ctx).Name())
		return nil
	})
}
