package audit

import (
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxWitnesses bounds how many more peers are asked to compute a task in order to confirm a referee's result.
const maxWitnesses = 16

// An Examiner is a kind of machine that recomputes a task. None of them is shown any receipt.
type Examiner int

// These are the kinds of Examiner.
const (
	Nobody      Examiner = iota // the case needs no further result
	Verifier                    // a verifier, or a referee if no verifier has room
	Referee                     // any referee
	CPUReferee                  // a referee that computes on its CPU
	Witness                     // any verifier or referee, or a worker if none of those has room
	Leader                      // the leader's child process, on its GPU if it has one
	LeaderCPU                   // the leader's child process, on its CPU
	LeaderAgain                 // the leader's child process, on other kernels than its CPU's fastest
)

// A Need is a set of reasons to recompute a task. Receipts that differ are a reason by themselves.
type Need int

// These are the members of a Need.
const (
	// Verified asks for the result of a verifier, or of a referee in its place.
	Verified Need = 1 << iota
	// Refereed asks for the result of a referee, or of the leader in its place.
	Refereed
	// Proved asks for as much proof as a conviction takes, even if all results agree.
	Proved
)

// A result is a digest that a peer or the leader got for a task.
type result struct {
	Receipt
	leader bool // whether the leader computed it, in which case it has no signature
	tagged bool
}

func (r result) trusted() bool { return r.leader || r.Referee }

// A Case collects the results for one task, and says who must compute the task next or who was wrong. It may be
// reopened by further receipts or needs. The zero Case is empty.
//
// The receipts pass if they all agree and one of them is a verifier's. Otherwise a referee decides. A receipt is wrong
// only against two results that agree, one of them from a machine of the operator's. So neither a lying verifier nor
// one slip of the operator's hardware can convict an honest worker.
type Case struct {
	// Small says that a CPU computes the task soon enough to confirm a conviction. GPUs may share a fault, such as a
	// driver's bug.
	Small bool

	need      Need
	results   []result
	challenge *codec.Challenge
	disputed  bool
	missing   [LeaderAgain + 1]bool // the examiners of which none was to be had
	witnesses int
}

// Require adds to the reasons for which the task is recomputed.
func (c *Case) Require(need Need) { c.need |= need }

// Needed reports whether there is any reason to recompute the task.
func (c *Case) Needed() bool { return c.need != 0 || c.disputed }

// Disputed reports whether two of the task's results differ.
func (c *Case) Disputed() bool { return c.disputed }

// Challenge returns the challenge for which an examiner must give the update's tag, or nil if no receipt has a tag.
func (c *Case) Challenge() *codec.Challenge { return c.challenge }

// Add adds a receipt. All tags in one case must answer the same challenge.
func (c *Case) Add(r Receipt) {
	tagged := r.TagSignature != nil
	if slices.ContainsFunc(c.results, func(old result) bool {
		return old.Peer == r.Peer && old.Digest == r.Digest && old.tagged == tagged
	}) {
		return
	}
	if tagged && c.challenge == nil {
		c.challenge = new(r.Tag.Challenge)
	}
	c.add(result{Receipt: r, tagged: tagged})
}

// AddOwn adds a result that the leader computed. tagged says whether the digest has a tag.
func (c *Case) AddOwn(d Digest, tagged, onCPU bool) {
	c.add(result{Receipt: Receipt{Digest: d, OnCPU: onCPU}, leader: true, tagged: tagged})
}

func (c *Case) add(r result) {
	c.disputed = c.disputed || slices.ContainsFunc(c.results, func(old result) bool {
		return old.Hash != r.Hash || old.tagged && r.tagged && old.Tag != r.Tag
	})
	c.results = append(c.results, r)
}

// Asked notes that an examiner was asked, and whether one of that kind answered.
func (c *Case) Asked(e Examiner, answered bool) {
	c.missing[e] = !answered
	if e == Witness {
		c.witnesses++
	}
}

// Reopen forgets which examiners were not to be had, since that may have changed since the last verdict.
func (c *Case) Reopen() { clear(c.missing[:]) }

// whole returns the results that can bear out every receipt, which takes a tag if any receipt has one.
func (c *Case) whole() []result {
	if c.challenge == nil {
		return c.results
	}
	return slices.DeleteFunc(slices.Clone(c.results), func(r result) bool { return !r.tagged })
}

// Signers returns the ids of the peers that need not be asked, since their results are known.
func (c *Case) Signers() (peers []string) {
	for _, r := range c.results {
		if !r.leader && (r.tagged || c.challenge == nil || r.Role == assayv1.Role_ROLE_WORKER) {
			peers = append(peers, r.Peer)
		}
	}
	return peers
}

// checker returns a result from a verifier, a referee or the leader, if the case has one.
func (c *Case) checker() (r result, found bool) {
	results := c.whole()
	i := slices.IndexFunc(results, func(r result) bool { return r.leader || r.Role == assayv1.Role_ROLE_VERIFIER })
	if i < 0 {
		return r, false
	}
	return results[i], true
}

// Confirmed reports whether a verifier, a referee or the leader has computed the task, and all results so far agree.
func (c *Case) Confirmed() bool {
	_, checked := c.checker()
	return checked && !c.disputed
}

// A Verdict is the outcome of an audit. It sorts all of a task's receipts into right and wrong.
type Verdict struct {
	// Truth is the digest that the audit found to be right.
	Truth Digest
	// Refereed is set if a referee or the leader computed the task.
	Refereed     bool
	Right, Wrong []Receipt
	// Unproved is set if no second machine confirmed the referee, so that the wrong receipts convict nobody.
	Unproved bool
	// Unsound is set if the operator's machines contradict each other, so that the verdict has no truth. Doubted then
	// has the ids of the referees that are most likely at fault.
	Unsound bool
	Doubted []string
}

// Next returns who must compute the task next. If that is Nobody, it also returns the verdict.
func (c *Case) Next() (Examiner, Verdict) {
	checker, checked := c.checker()
	if !checked && c.need&Verified != 0 && !c.missing[Verifier] {
		return Verifier, Verdict{}
	}
	trusted := slices.DeleteFunc(slices.Clone(c.whole()), func(r result) bool { return !r.trusted() })
	switch {
	case len(trusted) > 0 && !c.disputed && c.need&Proved == 0:
		return Nobody, c.judge(trusted[0].Digest, true)
	case len(trusted) > 0:
		return c.prove(trusted)
	case checked && !c.disputed && c.need == Verified:
		return Nobody, c.judge(checker.Digest, false)
	case !c.missing[Referee]:
		return Referee, Verdict{}
	}
	return Leader, Verdict{}
}

// prove is Next for a case in which the results of the operator's machines, trusted, must be confirmed.
func (c *Case) prove(trusted []result) (Examiner, Verdict) {
	var own, backed []Digest
	onCPU := map[Digest]bool{}
	for _, r := range trusted {
		onCPU[r.Digest] = onCPU[r.Digest] || r.OnCPU
		if r.leader {
			own = append(own, r.Digest)
		}
		if c.backers(r.Digest) >= 2 && !slices.Contains(backed, r.Digest) {
			backed = append(backed, r.Digest)
		}
	}
	hasCPU := slices.ContainsFunc(trusted, func(r result) bool { return r.OnCPU })
	leaderUsedCPU := slices.ContainsFunc(trusted, func(r result) bool { return r.leader && r.OnCPU })
	switch {
	case len(slices.Compact(slices.Clone(own))) > 1 || len(backed) > 1:
		return Nobody, unsound(trusted)
	case !hasCPU && c.Small && !c.missing[CPUReferee]:
		return CPUReferee, Verdict{}
	case !hasCPU && c.Small:
		return LeaderCPU, Verdict{}
	case len(backed) == 1 && hasCPU && !onCPU[backed[0]]:
		return Nobody, unsound(trusted)
	case len(backed) == 1:
		return Nobody, c.judge(backed[0], true)
	case c.witnesses < maxWitnesses && !c.missing[Witness]:
		return Witness, Verdict{}
	case c.Small && leaderUsedCPU:
		return LeaderAgain, Verdict{}
	case c.Small:
		return LeaderCPU, Verdict{}
	case len(onCPU) > 1:
		return Nobody, unsound(trusted)
	}
	v := c.judge(trusted[0].Digest, true)
	v.Unproved = true
	return Nobody, v
}

// backers counts the results that have a digest. A peer counts once, however many receipts it has signed.
func (c *Case) backers(d Digest) (n int) {
	var peers []string
	for _, r := range c.whole() {
		if r.Digest == d && (r.leader || !slices.Contains(peers, r.Peer)) {
			n, peers = n+1, append(peers, r.Peer)
		}
	}
	return n
}

// unsound returns the verdict for trusted results that contradict each other. It doubts the referees on GPUs or, if
// there are none, all referees.
func unsound(trusted []result) Verdict {
	anyGPU := slices.ContainsFunc(trusted, func(r result) bool { return r.Referee && !r.OnCPU })
	v := Verdict{Unsound: true}
	for _, r := range trusted {
		if r.Referee && (!r.OnCPU || !anyGPU) {
			v.Doubted = append(v.Doubted, r.Peer)
		}
	}
	return v
}

// judge sorts the receipts by whether they agree with the true digest.
func (c *Case) judge(truth Digest, refereed bool) Verdict {
	v := Verdict{Truth: truth, Refereed: refereed}
	for _, r := range c.results {
		switch {
		case r.leader:
		case r.Agrees(truth):
			v.Right = append(v.Right, r.Receipt)
		default:
			v.Wrong = append(v.Wrong, r.Receipt)
		}
	}
	return v
}
