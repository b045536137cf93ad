package api

import (
	"context"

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
