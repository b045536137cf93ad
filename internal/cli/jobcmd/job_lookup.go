package jobcmd

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/ranking"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var (
	wholeID = regexp.MustCompile(`^[0-9a-f]{16}$`)
	// startOfID asks for four digits, so that a slip such as "assay job rm 1" removes nothing.
	startOfID = regexp.MustCompile(`^[0-9a-f]{4,}$`)
)

// commandOnJob is like ClientCommand, for a command whose first argument stands for a job. run gets the job's whole id.
func (a *commands) commandOnJob(use, short string, run app.ClientFunc) *cobra.Command {
	return a.ClientCommand(use, short, func(ctx context.Context, cluster *client.Cluster, args []string) error {
		id, err := findJob(ctx, cluster, args[0])
		if err != nil {
			return err
		}
		return run(ctx, cluster, append([]string{id}, args[1:]...))
	})
}

// findJob returns the id of the one job that a text stands for, as its id, the start of its id, or its name.
func findJob(ctx context.Context, cluster *client.Cluster, text string) (string, error) {
	if wholeID.MatchString(text) {
		return text, nil
	}
	var requests []*assayv1.ListJobsRequest
	if text != "" {
		requests = append(requests, &assayv1.ListJobsRequest{Name: text})
	}
	if startOfID.MatchString(text) {
		requests = append(requests, &assayv1.ListJobsRequest{IdPrefix: text})
	}
	var found []*assayv1.Job
	for _, request := range requests {
		jobs, err := listJobs(ctx, cluster, request, 0)
		if err != nil {
			return "", err
		}
		found = append(found, jobs...)
	}
	found = withoutRepeats(found)
	switch len(found) {
	case 0:
		return "", usererr.Errorf("there is no job %.64q; assay job list shows them", text)
	case 1:
		return found[0].GetId(), nil
	}
	const mostNamed = 5
	named := app.Mapped(found[:min(len(found), mostNamed)], func(j *assayv1.Job) string {
		return fmt.Sprintf("%s (%s, submitted %s)", j.GetId(), StateName(j), app.TimeText(j.GetSubmitTime()))
	})
	return "", usererr.Errorf("%q could be any of %d jobs, so give an id, such as %s",
		text, len(found), strings.Join(named, " or "))
}

// listJobs returns the jobs that a request asks for, from all pages. If limit is not 0, it returns at most so many.
func listJobs(ctx context.Context, cluster *client.Cluster, request *assayv1.ListJobsRequest, limit uint32,
) ([]*assayv1.Job, error) {
	filter, err := ranking.NewFilter(request)
	if err != nil {
		return nil, usererr.Errorf("--where: %w", err)
	}
	var jobs []*assayv1.Job
	for request.PageSize = limit; ; {
		page, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs, request)
		if err != nil {
			return nil, err
		}
		// A job may change between pages, and a command that removes a job must never get one that was not asked for.
		admitted := slices.DeleteFunc(page.GetJobs(), func(j *assayv1.Job) bool { return !filter.Admits(j) })
		jobs = withoutRepeats(append(jobs, admitted...))
		if limit > 0 && len(jobs) >= int(limit) {
			return jobs[:limit], nil
		} else if page.GetNextPageToken() == "" {
			return jobs, nil
		}
		request.PageToken = page.GetNextPageToken()
	}
}

// withoutRepeats removes each job that stands earlier in the list too.
func withoutRepeats(jobs []*assayv1.Job) []*assayv1.Job {
	seen := map[string]bool{}
	return slices.DeleteFunc(jobs, func(j *assayv1.Job) bool {
		isRepeat := seen[j.GetId()]
		seen[j.GetId()] = true
		return isRepeat
	})
}

// addTagFlag gives a command the flag --tag, which chooses jobs.
func addTagFlag(cmd *cobra.Command, tags *[]string) {
	cmd.Flags().StringArrayVar(tags, "tag", nil, "take the jobs that have this `tag`; if repeated, all those tags")
}

// chosenJobs returns the jobs that a command's arguments stand for, and then those that have all the tags, the oldest
// first. It fails if that leaves no job.
func chosenJobs(ctx context.Context, cluster *client.Cluster, args, tags []string) (jobs []*assayv1.Job, err error) {
	for _, text := range args {
		id, err := findJob(ctx, cluster, text)
		if err != nil {
			return nil, err
		}
		job, err := GetJob(ctx, cluster, id)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	if len(tags) == 0 {
		return withoutRepeats(jobs), nil
	}
	tagged, err := listJobs(ctx, cluster, &assayv1.ListJobsRequest{Tags: tags}, 0)
	if err == nil && len(tagged) == 0 {
		return nil, usererr.Errorf("no job has the tags %q; assay job list shows each job's tags", tags)
	}
	slices.Reverse(tagged)
	return withoutRepeats(append(jobs, tagged...)), err
}

// onSeveralJobs makes a command take any number of jobs as arguments, and the flag --tag. It needs one or the other.
func onSeveralJobs(cmd *cobra.Command, tags *[]string) *cobra.Command {
	addTagFlag(cmd, tags)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args)+len(*tags) == 0 {
			return fmt.Errorf("%s needs ID, or --tag", cmd.CommandPath())
		}
		return nil
	}
	return cmd
}
