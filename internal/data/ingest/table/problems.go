package table

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A setting is the value of an option that usually settles a problem. The zero value stands for no such option.
type setting struct{ option, value string }

// A problem is one reason why a table cannot be read. The survey goes on after a problem, so that the user learns of
// all problems in one run.
type problem struct {
	error
	settledBy setting
}

// problems is the error for a table that has one problem or more.
type problems []problem

// mostProblemsShown is the number of problems that an error spells out.
const mostProblemsShown = 20

func (all problems) Error() string {
	if len(all) == 1 {
		return all[0].Error()
	}
	lines := []string{fmt.Sprintf("the table has %d problems:", len(all))}
	for _, p := range all[:min(len(all), mostProblemsShown)] {
		lines = append(lines, "- "+p.Error())
	}
	if len(all) > mostProblemsShown {
		lines = append(lines, fmt.Sprintf("- and %d more", len(all)-mostProblemsShown))
	}
	if options, settled := all.options(); settled > 1 {
		lines = append(lines, fmt.Sprintf("These options are one way to settle %d of them: %s", settled, options))
	}
	return strings.Join(lines, "\n")
}

// plainName matches a column name that YAML takes without quotes.
var plainName = regexp.MustCompile(`^\pL[\pL\pN_. ]*$`)

// options returns the settings of the problems as one line of a job file, and the number of problems that they settle.
func (all problems) options() (line string, settled int) {
	const mostColumns = 100
	var order, parts []string
	values := map[string][]string{}
	for _, p := range all {
		option, value := p.settledBy.option, p.settledBy.value
		if option == "" || len(values[option]) == mostColumns {
			continue
		}
		settled++
		if !plainName.MatchString(value) || value == "null" {
			value = strconv.Quote(value)
		}
		if values[option] == nil {
			order = append(order, option)
		}
		if !slices.Contains(values[option], value) {
			values[option] = append(values[option], value)
		}
	}
	for _, option := range order {
		text := strings.Join(values[option], ", ")
		if option == "ignore" || option == "categorical" || option == "numeric" {
			text = "[" + text + "]"
		}
		parts = append(parts, option+": "+text)
	}
	return strings.Join(parts, ", "), settled
}

// report records a problem of the whole table.
func (t *Table) report(err error) { t.problems = append(t.problems, problem{error: err}) }

// report records a problem of a column.
func (c *column) report(err error, settledBy setting) {
	c.problems = append(c.problems, problem{err, settledBy})
}

// giveUp records a problem that leaves nothing more to learn about a column. The rest of the survey passes it over.
func (c *column) giveUp(err error, settledBy setting) {
	c.report(err, settledBy)
	c.unusable, c.numeric, c.discrete = true, false, false
}

// ignored returns the setting that leaves a column out. A label cannot be left out.
func (c *column) ignored() setting {
	if c.isLabel {
		return setting{}
	}
	return setting{"ignore", c.listedAs}
}

// leaveOut returns the advice for a column that is of no use: to ignore an input, or to choose another label.
func (c *column) leaveOut() advice {
	if c.isLabel {
		return otherLabel
	}
	return ignoreColumn
}

// allProblems returns the problems of the table and then those of each column, or nil if there are none.
func (t *Table) allProblems() error {
	all := slices.Clone(t.problems)
	for _, c := range t.columns {
		all = append(all, c.problems...)
	}
	if len(all) == 0 {
		return nil
	}
	return all
}
