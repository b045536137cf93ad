package clustercmd

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestTheStatusNamesSkewAndTrouble(t *testing.T) {
	for want, c := range map[string]*assayv1.Coordinator{
		"follower": {ClockSkew: durationpb.New(time.Second)},
		"follower; its clock is 8h0m0s behind the leader's": {ClockSkew: durationpb.New(-8 * time.Hour)},
		"follower; its clock is 3s ahead of the leader's":   {ClockSkew: durationpb.New(3 * time.Second)},
		"takes no part: it is foreign":                      {Trouble: "it is foreign"},
	} {
		c.Reachable = true
		if got := newCoordinatorJSON(c).state("the leader's address"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
