package api

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

func TestClockSkewAllowsForTheRoundTrip(t *testing.T) {
	asked := time.Unix(1e9, 0)
	fast := &replicapb.DescribeResponse{Time: timestamppb.New(asked.Add(8*time.Hour + time.Second))}
	if got := clockSkew(fast, asked, asked.Add(2*time.Second)).AsDuration(); got != 8*time.Hour {
		t.Errorf("the skew is %v, want 8h", got)
	}
}
