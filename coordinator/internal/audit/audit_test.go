package audit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/auditdraw"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A scripted panel has peers whose names say what they are and what they answer: in
// "v1=B", a verifier answers B, and in "v1=B7", with the tag 7.
type scripted struct {
	peers   []string
	referee string // the referee's first answer, and its second
	onGPU   bool
	asked   int // how often the referee was asked
}

func resultOf(answer string) (r Digest) {
	r.Hash[0] = answer[0]
	if len(answer) > 1 {
		r.Tag.Product = uint64(answer[1])
	}
	return r
}

func receiptOf(peer string) Receipt {
	_, answer, _ := strings.Cut(peer, "=")
	c := Receipt{Peer: peer, Role: assayv1.Role_ROLE_WORKER, Digest: resultOf(answer)}
	if len(answer) > 1 {
		c.TagSignature = []byte{1}
	}
	if peer[0] == 'v' {
		c.Role = assayv1.Role_ROLE_VERIFIER
	}
	return c
}

func (s *scripted) Ask(_ context.Context, role assayv1.Role, excluded []string) (Receipt, bool) {
	for _, peer := range s.peers {
		if c := receiptOf(peer); c.Role == role && !slices.Contains(excluded, peer) {
			return c, true
		}
	}
	return Receipt{}, false
}

func (s *scripted) Referee(context.Context, bool) (Digest, error) {
	s.asked++
	return resultOf(strings.Fields(s.referee)[s.asked-1]), nil
}

func (s *scripted) OnDevice() bool { return s.onGPU }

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
		{"a lone cheat", "w=B", "A A", false, "w=B", nil},
		{"a spot check on a GPU", "w=A v=A", "A", true, "", nil},
		{"a cheat, refereed on a GPU", "w=B v=A", "A A", false, "w=B", nil},
		{"two GPUs with one fault", "w=A v=B", "B A", false, "", errUnsound},
		{"tags that agree", "w=A1 v=A1", "", false, "", nil},
		{"a wrong tag", "w=A2 v=A1", "A1", false, "w=A2", nil},
		{"a verifier's wrong tag", "w=A1 v=A2", "A1", false, "v=A2", nil},
		{"a slip in the referee's tag", "w=A1 v=A", "A2 A1", true, "", errUnsound},
		{"a slip of the referee", "w=A v=A w2=A", "B A", true, "", errUnsound},
	} {
		panel := &scripted{peers: strings.Fields(c.peers), referee: c.referee, onGPU: strings.Contains(c.name, "GPU")}
		verdict, err := Settle(t.Context(), panel, []Receipt{receiptOf(panel.peers[0])}, c.spotCheck)
		var wrong []string
		for _, receipt := range verdict.Wrong {
			wrong = append(wrong, receipt.Peer)
		}
		if strings.Join(wrong, " ") != c.wrong || !errors.Is(err, c.err) ||
			panel.asked != len(strings.Fields(c.referee)) {
			t.Errorf("%s: wrong are %v, after %d referees, with the error %v", c.name, wrong, panel.asked, err)
		}
	}
}

// The chance that k wrong updates all escape is (1 - p(1 - c(1 - s)))^k, with p the
// audit rate, c the share of verifiers that collude, and s the share of spot checks.
func TestTheChanceOfEscape(t *testing.T) {
	const jobs, verifiers = 20_000, 4
	rng := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		p            float64
		k, colluding int
	}{{0.1, 1, 0}, {0.1, 10, 0}, {0.1, 30, 0}, {0.5, 3, 0}, {1, 1, 0}, {0.1, 10, 2}, {0.5, 10, 4}, {1, 2, 1}} {
		escapes := 0
		for job := range jobs {
			key, caught := auditdraw.Key(blob.Sum(fmt.Append(nil, c, job))), false
			for task := 0; task < c.k && !caught; task++ {
				if drawn, spotCheck := key.Draw(blob.Hash{byte(task)}, nil, c.p); drawn {
					panel := &scripted{peers: []string{"v=A"}, referee: "A A"}
					if rng.IntN(verifiers) < c.colluding {
						panel.peers[0] = "v=B"
					}
					verdict, err := Settle(t.Context(), panel, []Receipt{receiptOf("w=B")}, spotCheck)
					caught = err == nil && len(verdict.Wrong) > 0
				}
			}
			if !caught {
				escapes++
			}
		}
		oneEscapes := 1 - c.p*(1-float64(c.colluding)/verifiers*(1-auditdraw.SpotCheckShare))
		got, want := float64(escapes)/jobs, math.Pow(oneEscapes, float64(c.k))
		t.Logf("%+v: %.4f, and by the formula %.4f", c, got, want)
		if math.Abs(got-want) > 4*math.Sqrt(want*(1-want)/jobs) {
			t.Error("the measured chance and the formula differ by more than chance allows")
		}
	}
}

func TestSuspects(t *testing.T) {
	var w Watch
	for _, c := range []struct {
		hashes string
		norms  []float64
		want   []int
	}{
		{"abcde", []float64{1, 2, 0.5, 1, 9}, []int{4}},
		{"fgfha", []float64{1, 1, 1, 0, 1}, []int{0, 2, 3, 4}},
		{"ijklm", []float64{1, 1, 50, 60, 70}, []int{2, 3, 4}},
	} {
		var round []Update
		for i, norm := range c.norms {
			round = append(round, Update{blob.Hash{c.hashes[i]}, norm * norm})
		}
		if got := w.Suspects(round); !slices.Equal(got, c.want) {
			t.Errorf("%+v: %v", c, got)
		}
	}
	var (
		b       Backoff
		allowed []int
	)
	for round := range 100 {
		if b.Allow(round) {
			allowed = append(allowed, round)
		}
	}
	if !slices.Equal(allowed, []int{0, 1, 3, 7, 15, 31, 63}) {
		t.Errorf("endless suspicion is acted on in the rounds %v", allowed)
	}
}
