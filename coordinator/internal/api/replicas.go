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

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// probePatience is how long the leader waits for another coordinator to say how it is.
const probePatience = time.Second

// coordinators returns the members of the group, as the leader finds them.
func (s clusterService) coordinators(ctx context.Context) []*assayv1.Coordinator {
	members := s.node.Members()
	list := make([]*assayv1.Coordinator, len(members))
	var probes sync.WaitGroup
	for i, m := range members {
		probes.Go(func() { list[i] = probe(ctx, s.node, m) })
	}
	probes.Wait()
	return list
}

// probe asks a member how it is, and what its clock shows.
func probe(ctx context.Context, node *replica.Node, m raftgroup.Member) *assayv1.Coordinator {
	c := &assayv1.Coordinator{Id: m.ID, Addr: m.Addr, Joining: !m.Votes}
	if node.Is(m) {
		c.Reachable, c.ClockSkew = true, durationpb.New(0)
		return c
	}
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	asked := time.Now()
	description, err := replicapb.NewReplicaServiceClient(m.Conn).Describe(ctx, new(replicapb.DescribeRequest))
	if err != nil {
		return c
	}
	c.Reachable, c.ClockSkew = true, clockSkew(description, asked, time.Now())
	c.Trouble = node.Refusal(ctx, m)
	if c.GetTrouble() == "" {
		c.Trouble = description.GetTrouble()
	}
	return c
}

// clockSkew returns how far a coordinator's clock is ahead, or nil if it has not said. Its answer is taken to be from
// halfway between the question and its arrival.
func clockSkew(description *replicapb.DescribeResponse, asked, answered time.Time) *durationpb.Duration {
	if description.GetTime() == nil {
		return nil
	}
	halfway := asked.Add(answered.Sub(asked) / 2)
	return durationpb.New(description.GetTime().AsTime().Sub(halfway).Round(time.Second))
}

// A comparison is the leader's side of a check of the other replicas.
type comparison struct {
	node     *replica.Node
	request  *replicapb.CheckBookRequest
	digest   []byte            // of the leader's postings
	sums     map[string][]byte // of its whole state
	patience time.Duration
}

// compareReplicas adds to a reply how the other coordinators' own states compare with this one's. The check of this
// one's ledger began at the given time, and gave the request and the digest.
func (s ledgerService) compareReplicas(ctx context.Context, began time.Time, request *replicapb.CheckBookRequest,
	digest []byte, reply *assayv1.CheckLedgerResponse,
) (err error) {
	others := slices.DeleteFunc(s.node.Members(), s.node.Is)
	if len(others) == 0 {
		return nil
	}
	c := comparison{node: s.node, request: request, digest: digest}
	request.Summed, c.sums, err = s.node.SumUp(ctx)
	if err != nil {
		return err
	}
	// The others have as much to do, and may have to catch up first.
	c.patience = 5*time.Second + 4*time.Since(began)
	problems, checked := make([][]string, len(others)), make([]bool, len(others))
	var asking sync.WaitGroup
	for i, m := range others {
		asking.Go(func() { problems[i], checked[i] = c.with(ctx, m) })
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

// with returns what is wrong with one member's state. It is unchecked if the member does not answer in time.
func (c comparison) with(ctx context.Context, m raftgroup.Member) (problems []string, checked bool) {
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
	if !bytes.Equal(book.GetDigest(), c.digest) {
		problems = append(problems, "its postings are not the leader's")
	}
	if c.request.GetSummed() != 0 && (c.sums == nil || book.GetSums() == nil) {
		return problems, problems != nil // one of the two has passed that entry without a sum
	}
	if kinds := differingKinds(c.sums, book.GetSums()); len(kinds) > 0 {
		problems = append(problems, fmt.Sprintf("its records are not the leader's (%s); "+
			"stop the coordinator that differs from the others, and empty its data directory", strings.Join(kinds, ", ")))
	}
	return problems, true
}

// differingKinds returns the kinds of record whose hashes differ, or that only one of the two states has.
func differingKinds(ours, theirs map[string][]byte) []string {
	kinds := slices.AppendSeq(slices.Collect(maps.Keys(ours)), maps.Keys(theirs))
	slices.Sort(kinds)
	same := func(kind string) bool { return bytes.Equal(ours[kind], theirs[kind]) }
	return slices.DeleteFunc(slices.Compact(kinds), same)
}
