package predict

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/engine/dataset"
)

// UsualTop is the number of classes that an Answer ranks, unless the user asks for another.
const UsualTop = 5

// An Answer is a model's prediction for one input, as assay predict --json and the HTTP API give it.
type Answer struct {
	// Input names the file or the row, and ID is what identifies the input to the user.
	Input string `json:"input"`
	ID    string `json:"id"`
	// For each of the row's labels there is a class and its probability, or else a real value.
	Classes       []string  `json:"classes"`
	Probabilities []float32 `json:"probabilities"`
	Values        []float32 `json:"values"`
	// Chances ranks the likeliest classes of the row's first label.
	Chances []Chance `json:"chances"`
}

// A Chance is the probability that a model gives to one class.
type Chance struct {
	Class       string  `json:"class"`
	Probability float32 `json:"probability"`
}

// ParseTop parses how many classes an Answer is to rank, which is a number or "all".
func ParseTop(text string) (int, error) {
	if text == "all" {
		return dataset.MaxClasses, nil
	}
	top, err := strconv.Atoi(text)
	if err != nil || top < 1 {
		return 0, fmt.Errorf("is %.40q, and must be all, or a whole number from 1", text)
	}
	return top, nil
}

// NewAnswer returns the Answer for an input whose labels have been predicted. It ranks up to top of the classes.
func NewAnswer(input, id string, labels []Label, classes []string, top int) Answer {
	a := Answer{Input: input, ID: id, Classes: []string{}, Probabilities: []float32{}, Values: []float32{}}
	for _, label := range labels {
		if label.Class == "" {
			a.Values = append(a.Values, label.Value)
		} else {
			a.Classes, a.Probabilities = append(a.Classes, label.Class), append(a.Probabilities, label.Value)
		}
	}
	var all []Chance
	for i := 0; len(a.Classes) > 0 && i < len(labels[0].Probabilities); i++ {
		all = append(all, Chance{ClassName(classes, i), labels[0].Probabilities[i]})
	}
	slices.SortStableFunc(all, func(a, b Chance) int { return cmp.Compare(b.Probability, a.Probability) })
	a.Chances = append([]Chance{}, all[:min(len(all), top)]...)
	return a
}

// ClassName returns the name of a model's output. A model may have more outputs than its data has classes.
func ClassName(classes []string, output int) string {
	if output < len(classes) {
		return classes[output]
	}
	return fmt.Sprint("output ", output)
}
