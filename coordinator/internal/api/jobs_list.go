package api

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/job/ranking"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A listPlace is where a job stands in a list of jobs. In a list that is not ranked, every rank is the zero value.
type listPlace struct {
	rank   ranking.Rank
	number uint64
	id     string
}

// compare orders places by rank, and then puts the newer job first.
func (p listPlace) compare(other listPlace) int {
	return cmp.Or(p.rank.Compare(other.rank), cmp.Compare(other.number, p.number))
}

// A jobList is a checked request for one page of jobs.
type jobList struct {
	filter ranking.Filter
	figure ranking.Figure // "" lists the newest job first
	after  listPlace      // the page holds only jobs that stand after this place
	size   int
	// onlyActive is set if no job that has ended can meet the filter.
	onlyActive bool
}

// rankedToken is the format of a ranked list's page token, which holds a tier, a value and a job's number.
const rankedToken = "%d %g %d"

func newJobList(r *assayv1.ListJobsRequest) (l jobList, err error) {
	const maxTerms, maxSearchBytes = 64, 256
	if len(r.GetWhere())+len(r.GetTags())+len(r.GetStates()) > maxTerms {
		return l, invalid("where", "comes to more than %d terms with tags and states, which is the limit", maxTerms)
	}
	if len(r.GetSearch()) > maxSearchBytes {
		return l, invalid("search", "has more than %d bytes, which is the limit", maxSearchBytes)
	}
	l.size = min(cmp.Or(int(r.GetPageSize()), maxPageSize), maxPageSize)
	hasEnded := func(s assayv1.JobState) bool { return jobinfo.Ended(&assayv1.Job{State: s}) }
	l.onlyActive = len(r.GetStates()) > 0 && !slices.ContainsFunc(r.GetStates(), hasEnded)
	l.filter, err = ranking.NewFilter(r)
	if err != nil {
		return l, invalid("where", "%v", err)
	}
	if r.GetSort() == "" {
		l.after.number, err = pageStart(r.GetPageToken())
		return l, err
	}
	l.figure, err = ranking.ParseFigure(r.GetSort())
	if err != nil {
		return l, invalid("sort", "%v", err)
	}
	l.after.rank.Tier = -1
	if token := r.GetPageToken(); token != "" {
		_, err := fmt.Sscanf(token, rankedToken, &l.after.rank.Tier, &l.after.rank.Value, &l.after.number)
		if err != nil {
			return l, invalid("page_token", "is not from an earlier page")
		}
	}
	return l, nil
}

// tokenAfter returns the token of the page that starts after a place.
func (l jobList) tokenAfter(p listPlace) string {
	if l.figure == "" {
		return strconv.FormatUint(p.number, 10)
	}
	return fmt.Sprintf(rankedToken, p.rank.Tier, p.rank.Value, p.number)
}

// add appends a job's place to places, if the job belongs on this page or a later one.
func (l jobList) add(places []listPlace, number uint64, job *assayv1.Job) []listPlace {
	place := listPlace{number: number, id: job.GetId()}
	if l.figure != "" {
		place.rank = l.figure.RankOf(job)
	}
	if !l.filter.Admits(job) || place.compare(l.after) <= 0 {
		return places
	}
	return append(places, place)
}

// visibleJobs yields the jobs that the caller may see and that may stand after l.after. Those that have ended come the
// newest first.
func (l jobList) visibleJobs(tx *state.Tx, caller gate.Caller) iter.Seq[*replicapb.Job] {
	if l.onlyActive {
		return slices.Values(slices.DeleteFunc(tx.ActiveJobs(), func(j *replicapb.Job) bool { return !caller.Sees(j) }))
	}
	before := l.after.number
	if l.figure != "" {
		before = math.MaxUint64
	}
	if caller.Admin {
		return tx.JobsBefore(before)
	}
	return tx.JobsOf(caller.Account, before)
}

// ListJobs returns one page of the caller's jobs, or for an admin of all jobs.
func (s jobService) ListJobs(ctx context.Context, r *assayv1.ListJobsRequest) (*assayv1.ListJobsResponse, error) {
	const maxPageBytes = 2 << 20
	list, err := newJobList(r)
	if err != nil {
		return nil, err
	}
	places, err := s.placesIn(ctx, list)
	if err != nil {
		return nil, err
	}
	page, pageBytes := new(assayv1.ListJobsResponse), 0
	for i, place := range places {
		if i == list.size || pageBytes > maxPageBytes {
			page.NextPageToken = list.tokenAfter(places[i-1])
			break
		}
		var record *replicapb.Job
		if err := s.node.State.View(func(tx *state.Tx) { record = tx.Job(place.id) }); err != nil {
			return nil, err
		} else if !record.GetRemoved() {
			page.Jobs = append(page.Jobs, leaderOf(ctx).Status(record))
			pageBytes += proto.Size(record.GetStatus())
		}
	}
	return page, nil
}

// placesIn returns, in order, the places of the jobs on a page and of at least one job after it, if there is any.
func (s jobService) placesIn(ctx context.Context, list jobList) (places []listPlace, err error) {
	var unfinished []*replicapb.Job // Only the leader knows their progress, and it must not be asked within a view.
	err = s.node.State.View(func(tx *state.Tx) {
		for record := range list.visibleJobs(tx, gate.CallerOf(ctx)) {
			switch {
			case list.figure == "" && len(places) > list.size:
				return
			case record.GetRemoved():
			case jobinfo.Ended(record.GetStatus()):
				places = list.add(places, record.GetNumber(), record.GetStatus())
			default:
				unfinished = append(unfinished, record)
			}
		}
	})
	for _, record := range unfinished {
		places = list.add(places, record.GetNumber(), leaderOf(ctx).Status(record))
	}
	slices.SortFunc(places, listPlace.compare)
	return places, err
}
