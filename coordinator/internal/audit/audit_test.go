package audit

import (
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

func resultOf(answer string) (r Digest) {
	r.Hash[0] = answer[0]
	if len(answer) > 1 {
		r.Tag.Product = uint64(answer[1])
	}
	return r
}

// receiptOf returns the receipt of a peer whose name says what it is and what it answers. In "v1=B", a verifier answers
// B, and in "v1=B7", with the tag 7. w is a worker, r a referee on a CPU, and g one on a GPU.
func receiptOf(peer string) Receipt {
	_, answer, _ := strings.Cut(peer, "=")
	c := Receipt{Peer: peer, Role: assayv1.Role_ROLE_VERIFIER, Digest: resultOf(answer)}
	c.Referee, c.OnCPU = peer[0] == 'r' || peer[0] == 'g', peer[0] == 'r'
	if len(answer) > 1 {
		c.TagSignature = []byte{1}
	}
	if peer[0] == 'w' {
		c.Role = assayv1.Role_ROLE_WORKER
	}
	return c
}

// settle audits the receipt of the first peer. The leader gives its own answers in turn, and settle returns those that
// it did not need. An answer that ends in "!" is from the leader's GPU.
func settle(c Case, peers, own []string) (Verdict, []string) {
	c.Add(receiptOf(peers[0]))
	for {
		examiner, verdict := c.Next()
		kinds, isPeer := map[Examiner]string{Verifier: "vrg", Referee: "rg", CPUReferee: "r", Witness: "vrgw"}[examiner]
		switch {
		case examiner == Nobody:
			return verdict, own
		case isPeer:
			i := slices.IndexFunc(peers, func(p string) bool {
				return strings.Contains(kinds, p[:1]) && !slices.Contains(c.Signers(), p)
			})
			if c.Asked(examiner, i >= 0); i >= 0 {
				c.Add(receiptOf(peers[i]))
			}
		default:
			answer, onGPU := strings.CutSuffix(own[0], "!")
			c.AddOwn(resultOf(answer), c.Challenge() != nil, !onGPU)
			own = own[1:]
		}
	}
}

func TestWhoIsWrong(t *testing.T) {
	const drawn, spotCheck = Verified, Verified | Refereed
	for _, c := range []struct {
		name, peers, own string // the first peer is the task's worker
		need             Need
		want             string
	}{
		{"agreement", "w=A v=A", "", drawn, ""},
		{"a spot check", "w=A v=A", "A", spotCheck, ""},
		{"no verifier", "w=A", "A", drawn, ""},
		{"a cheat", "w=B v=A", "A", drawn, "w=B"},
		{"a false accuser", "w=A v=B", "A", drawn, "v=B"},
		{"collusion, unchecked", "w=B v=B", "", drawn, ""},
		{"collusion", "w=B v=B w2=A", "A", spotCheck, "w=B v=B"},
		{"two liars who differ", "w=B v=C v2=A", "A", drawn, "w=B v=C"},
		{"lying witnesses", "w=B w2=B w3=A", "A", drawn, "w=B w2=B"},
		{"a lone cheat", "w=B", "A A", drawn, "w=B"},
		{"a spot check on the leader's GPU", "w=A v=A", "A!", spotCheck, ""},
		{"a cheat, refereed on the leader's GPU", "w=B v=A", "A! A", drawn, "w=B"},
		{"two GPUs with one fault", "w=A v=B", "B! A", drawn, "unsound"},
		{"tags that agree", "w=A1 v=A1", "", drawn, ""},
		{"a wrong tag", "w=A2 v=A1", "A1", drawn, "w=A2"},
		{"a verifier's wrong tag", "w=A1 v=A2", "A1", drawn, "v=A2"},
		{"a slip in the leader's tag", "w=A1 v=A1", "A2 A1", spotCheck, "unsound"},
		{"a slip of the leader", "w=A v=A w2=A", "B A", spotCheck, "unsound"},

		{"a referee's spot check", "w=A v=A g=A", "", spotCheck, ""},
		{"a referee on a CPU", "w=B v=A r=A", "", drawn, "w=B"},
		{"a referee on a GPU, and one on a CPU", "w=B g=A r=A", "", drawn, "w=B"},
		{"a referee on a GPU, and the leader's CPU", "w=B v=A g=A", "A", drawn, "w=B"},
		{"a faulty referee", "w=A v=A r=B", "A", spotCheck, "r=B"},
		{"a referee and a verifier with one fault", "w=A v=B g=B", "A", drawn, "unsound g=B"},
		{"a claim of divergence that a GPU shares", "w=A g=A", "A", Refereed | Proved, ""},
		{"a large task with a witness", "w=B g=A w2=A", "", drawn, "w=B"},
		{"a large task without a second machine", "w=B g=A", "", drawn, "unproved w=B"},
		{"a large task on the leader's GPU", "w=B v=A", "A!", drawn, "w=B"},
		{"a large task that only the leader has computed", "w=B", "A", drawn, "unproved w=B"},
		{"a large task on which two referees differ", "w=C g=A g2=B", "", drawn, "unsound g=A g2=B"},
	} {
		inquiry := Case{Small: !strings.Contains(c.name, "large")}
		inquiry.Require(c.need)
		verdict, unused := settle(inquiry, strings.Fields(c.peers), strings.Fields(c.own))
		var got []string
		if verdict.Unsound {
			got = append([]string{"unsound"}, verdict.Doubted...)
		} else if verdict.Unproved {
			got = []string{"unproved"}
		}
		for _, receipt := range verdict.Wrong {
			got = append(got, receipt.Peer)
		}
		if strings.Join(got, " ") != c.want || len(unused) > 0 {
			t.Errorf("%s: got %v, with the leader's results %v left over", c.name, got, unused)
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
					inquiry, peers := Case{Small: true}, []string{"w=B", "v=A"}
					if inquiry.Require(Verified); spotCheck {
						inquiry.Require(Refereed)
					}
					if rng.IntN(verifiers) < c.colluding {
						peers[1] = "v=B"
					}
					verdict, _ := settle(inquiry, peers, []string{"A", "A"})
					caught = len(verdict.Wrong) > 0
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
