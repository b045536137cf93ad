package cli

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"image"
	"image/png"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// predictedCSV runs assay predict --csv with the model in dir on a file in dir, and returns the rows that it prints.
func predictedCSV(t *testing.T, dir, input string, flags ...string) [][]string {
	t.Helper()
	var out, log bytes.Buffer
	args := append([]string{"predict", filepath.Join(dir, "out"), filepath.Join(dir, input), "--csv"}, flags...)
	if status := run(t.Context(), args, &out, &log); status != 0 {
		t.Fatal(&log)
	}
	rows, err := csv.NewReader(&out).ReadAll()
	jobtest.Check(t, err)
	return rows
}

const quickLinear = "\nmodel: {linear: {}}\nslots: 1\nrounds: 150\noptimizer: {sgd: {lr: 0.2}}"

func TestACompetitionIsTrainedOnAndAnswered(t *testing.T) {
	train := []byte("PassengerId;Fare;Port;Survived\n")
	for i := range 100 {
		fare, port := fmt.Sprintf("%d,25", 10*(i%2)+i%3), []string{"north", "south", "south"}[i%3]
		if i == 7 {
			fare = ""
		}
		train = fmt.Appendf(train, "%d;%s;%s;%s\n", i, fare, port, []string{"=no", "yes"}[i%2])
	}
	dir, _ := trainOn(t, map[string][]byte{
		"data/train.csv":             train,
		"data/test.csv":              []byte("PassengerId;Fare;Port\n0101;1,125;North\n@102;11,000;west\n"),
		"data/sample_submission.csv": []byte("PassengerId,Survived\n101,yes\n"),
		"gaps.txt":                   []byte("fare:port\n:north\n"),
		"mean.txt":                   []byte("fare:port\n6.2:north\n"),
	}, "dataset: {source: data, ignore: [passengerid], missing: fill}"+quickLinear)
	if got := fmt.Sprint(
		predictedCSV(t, dir, "data/test.csv"),
	); got != "[[PassengerId Survived] [0101 '=no] ['@102 yes]]" {
		t.Error(got)
	}
	gap := predictedCSV(t, dir, "gaps.txt", "--delimiter", ":", "--probabilities", "--id", "port")
	mean := predictedCSV(t, dir, "mean.txt", "--delimiter", ":", "--probabilities")
	if got := fmt.Sprint(gap[0], gap[1][0]); got != "[port Survived probability of =no probability of yes]north" {
		t.Error(got)
	}
	filled, _ := strconv.ParseFloat(gap[1][3], 64)
	given, _ := strconv.ParseFloat(mean[1][3], 64)
	if math.Abs(filled-given) > 0.1 || filled < 0.2 || filled > 0.8 {
		t.Errorf("an empty fare gives the probability %v, and a fare near the mean gives %v", filled, given)
	}
}

func TestSeveralWholeNumberLabelsAreRegressedOn(t *testing.T) {
	table := []byte("x,Up,Down\n")
	for i := range 60 {
		table = fmt.Appendf(table, "%d,%d,%d\n", i%4, 2*(i%4), -(i % 4))
	}
	for job, want := range map[string]string{
		"dataset: {source: t.csv, label: [up, down]}":                          "row Up Down 1 20 -10",
		"dataset: {source: t.csv, label: up, ignore: [down]}\nloss: {mse: {}}": "row Up 1 20",
	} {
		dir, _ := trainOn(t, map[string][]byte{"t.csv": table, "new.csv": []byte("x\n10\n")}, job+quickLinear)
		rows := predictedCSV(t, dir, "new.csv")
		for i, cell := range rows[1] {
			value, _ := strconv.ParseFloat(cell, 64)
			rows[1][i] = fmt.Sprintf("%.3g", value)
		}
		if got := strings.Join(append(rows[0], rows[1]...), " "); got != want {
			t.Errorf("%s\ngives %s, and should give %s", job, got, want)
		}
	}
}

func TestImagesArePredictedAsCSVByTheirNames(t *testing.T) {
	files := map[string][]byte{}
	for i := range 20 {
		var file bytes.Buffer
		jobtest.Check(
			t,
			png.Encode(&file, &image.Gray{Pix: []byte{byte(250*(i%2) + i/4)}, Stride: 1, Rect: image.Rect(0, 0, 1, 1)}),
		)
		files[fmt.Sprintf("photos/%s/%d.png", []string{"dusk", "noon"}[i%2], i)] = file.Bytes()
		files[[]string{"new/=a.png", "new/b.png"}[i%2]] = file.Bytes()
	}
	dir, _ := trainOn(t, files, "dataset: {source: photos}"+quickLinear)
	if got := fmt.Sprint(predictedCSV(t, dir, "new")); got != "[[file label] ['=a.png dusk] [b.png noon]]" {
		t.Error(got)
	}
}
