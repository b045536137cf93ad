package api

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// CheckLedger checks that the ledger balances, that every coordinator has the same state, and that the wallet holds
// all the money that is owed.
func (s ledgerService) CheckLedger(
	ctx context.Context, _ *assayv1.CheckLedgerRequest,
) (*assayv1.CheckLedgerResponse, error) {
	reply, began := new(assayv1.CheckLedgerResponse), time.Now()
	c := &comparison{node: s.node}
	err := s.node.State.View(func(tx *state.Tx) {
		reply.Postings, reply.Problems = tx.Book.Check()
		reply.PlayMoney = tx.Treasury() == nil
		c.postingsDigest = tx.Book.Digest(reply.GetPostings())
		c.request = &replicapb.CheckBookRequest{Postings: reply.GetPostings(), Applied: tx.Applied()}
	})
	if err != nil {
		return nil, err
	}
	if reply.Problems == nil {
		reply.AgreeingReplicas++
	}
	if err := c.compareAll(ctx, began, reply); err != nil {
		return nil, err
	}
	if !reply.GetPlayMoney() {
		checkWallet(ctx, reply)
	}
	reply.Balanced = len(reply.GetProblems()) == 0
	return reply, nil
}

// checkWallet compares what the wallet holds with what the ledger owes, and adds the findings to reply.
func checkWallet(ctx context.Context, reply *assayv1.CheckLedgerResponse) {
	holdings, err := leaderOf(ctx).Treasurer.Weigh(ctx)
	if err != nil {
		reply.Unchecked = append(reply.Unchecked, fmt.Sprintf("the wallet's holdings, since %v", err))
		reply.Problems = append(reply.Problems, "nothing shows that the wallet holds what is owed")
		return
	}
	reply.Owed, reply.Held = &holdings.Owed, &holdings.Held
	if holdings.Mismatch != nil {
		reply.Problems = append(reply.Problems, holdings.Mismatch.Error())
	}
	if holdings.Held < holdings.Owed {
		lack := xmr.Format(holdings.Owed - holdings.Held)
		reply.Problems = append(reply.Problems, fmt.Sprintf("the wallet holds %s XMR less than is owed", lack))
	}
}

// A comparison checks the other coordinators' copies of the state against the leader's copy.
type comparison struct {
	node           *replica.Node
	request        *replicapb.CheckBookRequest
	postingsDigest []byte            // the hash of the leader's postings
	stateHashes    map[string][]byte // the hashes of the leader's whole state, by kind of record
	patience       time.Duration     // how long each coordinator has to answer
}

// compareAll compares every other coordinator's state with the leader's, and adds the findings to reply. The leader
// began to check its own ledger at the given time.
func (c *comparison) compareAll(ctx context.Context, began time.Time, reply *assayv1.CheckLedgerResponse) (err error) {
	others := slices.DeleteFunc(c.node.Members(), c.node.Is)
	if len(others) == 0 {
		return nil
	}
	c.request.Summed, c.stateHashes, err = c.node.SumUp(ctx)
	if err != nil {
		return err
	}
	// The other coordinators have as much to do as the leader had, and may have to catch up first.
	c.patience = 5*time.Second + 4*time.Since(began)
	problems, checked := make([][]string, len(others)), make([]bool, len(others))
	var asking sync.WaitGroup
	for i, m := range others {
		asking.Go(func() { problems[i], checked[i] = c.compare(ctx, m) })
	}
	asking.Wait()
	for i, m := range others {
		for _, problem := range problems[i] {
			reply.Problems = append(reply.Problems, m.ID+": "+problem)
		}
		if !checked[i] {
			reply.Unchecked = append(reply.Unchecked, fmt.Sprintf("the books of %s, which is down or far behind", m.ID))
		} else if problems[i] == nil {
			reply.AgreeingReplicas++
		}
	}
	return nil
}

// compare returns what is wrong with one coordinator's state. checked is false if that could not be found out, as
// when the coordinator does not answer in time.
func (c *comparison) compare(ctx context.Context, m raftgroup.Member) (problems []string, checked bool) {
	waiting, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	if why := c.node.Refusal(waiting, m); why != "" {
		return []string{why}, true
	}
	book, err := replicapb.NewReplicaServiceClient(m.Conn).CheckBook(waiting, c.request)
	if err != nil {
		if trouble := probe(ctx, c.node, m).GetTrouble(); trouble != "" {
			return []string{trouble}, true
		}
		return nil, false
	}
	problems = book.GetProblems()
	if !bytes.Equal(book.GetDigest(), c.postingsDigest) {
		problems = append(problems, "its postings are not the leader's")
	}
	if c.request.GetSummed() != 0 && (c.stateHashes == nil || book.GetSums() == nil) {
		// One of the two coordinators went past the chosen log entry without hashing its state.
		return problems, problems != nil
	}
	if kinds := differingKinds(c.stateHashes, book.GetSums()); len(kinds) > 0 {
		const remedy = "stop the coordinator that differs from the others, and empty its data directory"
		problem := fmt.Sprintf("its records are not the leader's (%s); %s", strings.Join(kinds, ", "), remedy)
		problems = append(problems, problem)
	}
	return problems, true
}

// differingKinds returns the kinds of record whose hashes differ between two states, or that only one state has.
func differingKinds(ours, theirs map[string][]byte) []string {
	kinds := slices.AppendSeq(slices.Collect(maps.Keys(ours)), maps.Keys(theirs))
	slices.Sort(kinds)
	same := func(kind string) bool { return bytes.Equal(ours[kind], theirs[kind]) }
	return slices.DeleteFunc(slices.Compact(kinds), same)
}
