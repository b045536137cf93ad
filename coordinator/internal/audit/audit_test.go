package audit

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A scripted panel has peers whose names say what they are and what they answer: in
// "v1=B", a verifier answers B.
type scripted struct {
	peers   []string
	referee string // its first answer, and its second
	asked   int    // times
}

func claimOf(peer string) Claim {
	c := Claim{Peer: peer, Role: assayv1.Role_ROLE_WORKER, Hash: blob.Hash{peer[len(peer)-1]}}
	if peer[0] == 'v' {
		c.Role = assayv1.Role_ROLE_VERIFIER
	}
	return c
}

func (s *scripted) Ask(_ context.Context, role assayv1.Role, excluded []string) (Claim, bool) {
	for _, peer := range s.peers {
		if c := claimOf(peer); c.Role == role && !slices.Contains(excluded, peer) {
			return c, true
		}
	}
	return Claim{}, false
}

func (s *scripted) Referee(context.Context, bool) (blob.Hash, error) {
	s.asked++
	return blob.Hash{s.referee[s.asked-1]}, nil
}

func TestSettle(t *testing.T) {
	for _, c := range []struct {
		name, peers, referee string // the first peer is the author
		spotCheck            bool
		wrong                string
		err                  error
	}{
		{"agreement", "w=A v=A", "", false, "", nil},
		{"a spot check", "w=A v=A", "A", true, "", nil},
		{"no verifier", "w=A", "A", false, "", nil},
		{"a cheat", "w=B v=A", "A", false, "w=B", nil},
		{"a false accuser", "w=A v=B", "A", false, "v=B", nil},
		{"collusion, unchecked", "w=B v=B", "", false, "", nil},
		{"collusion", "w=B v=B w2=A", "A", true, "w=B v=B", nil},
		{"two liars who differ", "w=B v=C v2=A", "A", false, "w=B v=C", nil},
		{"lying witnesses", "w=B w2=B w3=A", "A", false, "w=B w2=B", nil},
		{"a lone cheat", "w=B", "AA", false, "w=B", nil},
		{"a slip of the referee", "w=A v=A w2=A", "BA", true, "", ErrUnsound},
	} {
		panel := &scripted{peers: strings.Fields(c.peers), referee: c.referee}
		verdict, err := Settle(t.Context(), panel, []Claim{claimOf(panel.peers[0])}, c.spotCheck)
		var wrong []string
		for _, claim := range verdict.Wrong {
			wrong = append(wrong, claim.Peer)
		}
		if strings.Join(wrong, " ") != c.wrong || !errors.Is(err, c.err) || panel.asked != len(c.referee) {
			t.Errorf("%s: wrong are %v, after %d referees, with the error %v", c.name, wrong, panel.asked, err)
		}
	}
}

func TestRate(t *testing.T) {
	for _, c := range []struct {
		job                float64
		tasks, price, bond uint64
		want               float64
	}{
		{0, 0, 5, 0, 0},
		{0.1, 9, 0, 0, 1},
		{0.1, 10, 0, 0, 0.1},
		{0.1, 10, 5, 0, 1},
		{0.1, 10, 5, 45, 0.2},
		{0.1, 10, 5, 1000, 0.1},
	} {
		if got := Rate(c.job, c.tasks, c.price, c.bond); got != c.want {
			t.Errorf("%+v: %g", c, got)
		}
	}
}

func TestEachAttemptIsDrawnAnew(t *testing.T) {
	const n, rate = 20_000, 0.3
	near := func(what string, count int, p float64) {
		if math.Abs(float64(count)-n*p) > 4*math.Sqrt(n*p*(1-p)) {
			t.Errorf("%s: %d of %d, want about %.0f", what, count, n, n*p)
		}
	}
	for name, again := range map[string]struct {
		key     Key
		attempt *assayv1.Attempt
	}{
		"key":      {Key{1}, nil},
		"term":     {Key{}, &assayv1.Attempt{Term: 1}},
		"rewinds":  {Key{}, &assayv1.Attempt{Rewinds: 1}},
		"restarts": {Key{}, &assayv1.Attempt{Restarts: 1}},
		"issue":    {Key{}, &assayv1.Attempt{Issue: 1}},
	} {
		count := map[[2]bool]int{}
		spotChecks := 0
		for i := range n {
			task := blob.Hash{byte(i), byte(i >> 8)}
			first, spotCheck := Key{}.Draw(task, nil, rate)
			second, _ := again.key.Draw(task, again.attempt, rate)
			if count[[2]bool{first, second}]++; first && spotCheck {
				spotChecks++
			}
		}
		near(name+", both", count[[2]bool{true, true}], rate*rate)
		near(name+", neither", count[[2]bool{false, false}], (1-rate)*(1-rate))
		near("spot checks", spotChecks, rate*spotCheckShare)
	}
}
