package ranking

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Condition compares one figure of a job with a number.
type Condition struct {
	figure   Figure
	operator string
	bound    float64
}

// ParseCondition parses a text such as test_accuracy>=0.9.
func ParseCondition(text string) (c Condition, err error) {
	at := strings.IndexAny(text, "<>")
	if at < 0 {
		return c, fmt.Errorf("%.64q must compare a figure with a number by <, <=, > or >=, as in "+
			"'test_accuracy>0.9'; in a shell, put it in quotes", text)
	}
	c.figure, err = ParseFigure(text[:at])
	if err != nil {
		return c, err
	}
	number := strings.TrimPrefix(text[at+1:], "=")
	c.operator = text[at : len(text)-len(number)]
	c.bound, err = strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || math.IsNaN(c.bound) {
		return c, fmt.Errorf("%.64q must end in a number, such as 0.9", text)
	} else if c.figure.isAccuracy() && c.bound > 1 {
		return c, fmt.Errorf("%.64q compares with more than 1, and an accuracy runs from 0 to 1", text)
	}
	return c, nil
}

// holds reports whether a job meets the condition. A job that lacks the figure meets none.
func (c Condition) holds(job *assayv1.Job) bool {
	value, measured := c.figure.Of(job)
	switch {
	case !measured:
		return false
	case value == c.bound:
		return strings.HasSuffix(c.operator, "=")
	}
	return value < c.bound == strings.HasPrefix(c.operator, "<")
}

// A Filter picks the jobs that a ListJobsRequest asks for.
type Filter struct {
	request    *assayv1.ListJobsRequest
	conditions []Condition
	words      []string // the words of the request's search, in lower case
}

// NewFilter returns the filter of a request. It fails if one of the request's conditions is malformed.
func NewFilter(r *assayv1.ListJobsRequest) (Filter, error) {
	f := Filter{request: r, words: strings.Fields(strings.ToLower(r.GetSearch()))}
	for _, text := range r.GetWhere() {
		c, err := ParseCondition(text)
		if err != nil {
			return f, err
		}
		f.conditions = append(f.conditions, c)
	}
	return f, nil
}

// Admits reports whether a job passes every part of the filter.
func (f Filter) Admits(job *assayv1.Job) bool {
	r, spec := f.request, job.GetSpec()
	lacksTag := func(tag string) bool { return !slices.Contains(spec.GetTags(), tag) }
	fails := func(c Condition) bool { return !c.holds(job) }
	return strings.HasPrefix(job.GetId(), r.GetIdPrefix()) &&
		(r.GetName() == "" || r.GetName() == spec.GetName()) &&
		(len(r.GetStates()) == 0 || slices.Contains(r.GetStates(), job.GetState())) &&
		!slices.ContainsFunc(r.GetTags(), lacksTag) && !slices.ContainsFunc(f.conditions, fails) && f.matchesSearch(job)
}

// matchesSearch reports whether each word of the search is part of one of the texts by which people know a job.
func (f Filter) matchesSearch(job *assayv1.Job) bool {
	if len(f.words) == 0 {
		return true
	}
	spec := job.GetSpec()
	texts := append([]string{
		job.GetId(), spec.GetName(), job.GetOwner(), strings.TrimPrefix(job.GetState().String(), "JOB_STATE_"),
		spec.GetDataset().GetName(), spec.GetModel().GetPretrained().GetName(),
	}, spec.GetTags()...)
	model := spec.GetModel().ProtoReflect()
	if kind := model.WhichOneof(model.Descriptor().Oneofs().ByName("kind")); kind != nil {
		texts = append(texts, string(kind.Name()))
	}
	text := strings.ToLower(strings.Join(texts, " "))
	return !slices.ContainsFunc(f.words, func(word string) bool { return !strings.Contains(text, word) })
}
