package ingest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

// The tests in this file cover sources that could be read without an error, but would then train the wrong model.

// tableOf returns 20 rows of real numbers under a header.
func tableOf(header string) []byte {
	return []byte(column(header, 20, func(i int) string {
		return strings.TrimSuffix(strings.Repeat(fmt.Sprintf("%d.5,", i), strings.Count(header, ",")+1), ",")
	}))
}

func inputNames(r result) (names []string) {
	for _, c := range r.Columns {
		names = append(names, c.Name)
	}
	return names
}

func TestTheLabelIsTheColumnThatTheTableShows(t *testing.T) {
	for _, c := range []struct{ train, test, options, inputs string }{
		{train: "a,Target,b", inputs: "[a b]"},
		{train: "y,a,b", inputs: "[a b]"},
		{train: "x,y,label", inputs: "[x y]"},
		{train: "x,a,y", inputs: "[x a]"},
		{train: "area,price", inputs: "[area]"},
		{train: ",area,price", inputs: "[area]"},
		{train: "id,area,price", options: `ignore: "id"`, inputs: "[area]"},
		{train: "1.5,2.5,7.5", inputs: "[column 1 column 2]"},
		{train: "age,survived,port", test: "age,port", inputs: "[age port]"},
		{train: "survived,age", test: "age", inputs: "[age]"},
		{train: "age,survived,class", test: "age,class", options: `label: "survived"`, inputs: "[age class]"},
	} {
		content := files{"train.csv": tableOf(c.train)}
		if c.test != "" {
			content["test.csv"], content["sample_submission.csv"] = tableOf(c.test), tableOf("id,survived")
		}
		r := read(t, idxtest.Folder(t, content), c.options)
		equal(t, c.inputs, inputNames(r))
		if c.test != "" {
			equal(t, "18 2 true", r.Train.Rows, r.Test.Rows, strings.Contains(r.notes, "test.csv has no labels"))
		}
	}
}

func TestATableThatDoesNotShowItsLabelIsAskedAbout(t *testing.T) {
	for header, test := range map[string]string{
		"survived,age,port":  "",
		"price,x,y,z":        "",
		"label,class,a":      "",
		"age,survived,class": "age,class",
	} {
		content := files{"train.csv": tableOf(header)}
		if test != "" {
			content["test.csv"] = tableOf(test)
		}
		source := idxtest.Folder(t, content)
		refused(t, source, "", "does not show which column is to be predicted", strings.ReplaceAll(header, ",", ", "))
		var notes string
		note := func(text string) { notes += text }
		must(InMemory(t.Context(), Config{Spec: from(source), GuessLabel: true, Note: note}))
		if !strings.Contains(notes, "that is a guess") {
			t.Errorf("%s: %s", header, notes)
		}
	}
	renamed := idxtest.Folder(t, files{"train.csv": tableOf("a,b,label"), "test.csv": tableOf("a,b,truth")})
	refused(t, renamed, "", `test.csv lacks the column "label"`)
}

func TestLabelsThatTrainingLacksAreRefused(t *testing.T) {
	train := []byte("a,y\n1,<=50K\n2,>50K\n")
	dotted := idxtest.Folder(t, files{"train.csv": train, "test.csv": []byte("a,y\n1,<=50K.\n2,>50K.\n")})
	refused(t, dotted, "", `the test rows have`, `"<=50K." (training has "<=50K"), ">50K." (training has ">50K")`)
	equal(t, "4", len(read(t, dotted, "unseen_classes: true").Classes))
	refused(t, idxtest.Folder(t, files{"train.csv": train, "val.csv": []byte("a,y\n1,other\n")}), "",
		`the validation rows have labels that no training row has: "other";`)

	x := array("<f4", []float32{1, 2}, 2)
	npz := func(train, test []byte) string {
		arrays := files{"x_train.npy": x, "y_train.npy": train, "x_test.npy": x, "y_test.npy": test}
		return file(t, "a.npz", zipOf("", arrays))
	}
	refused(t, npz(array("<i4", []int32{0, 1}, 2), array("<i4", []int32{1, 2}, 2)), "", `no training row has: "2";`)
	refused(t, npz(array("<U3", []rune("catdog"), 2), array("<U3", []rune("Catdog"), 2)), "",
		`"Cat" (training has "cat")`)
	equal(t, "2", read(t, npz(array("<f4", []float32{0, 1}, 2), array("<f4", []float32{2, 3}, 2)), "").Test.Rows)

	image := pngOf(pattern(2, 2, 0))
	photos := idxtest.Folder(t, files{"train/cat/1.png": image, "train/dog/1.png": image, "test/dogs/1.png": image})
	refused(t, photos, "", `test/dogs/ is a class that has no training images (training has "dog")`)
}

func TestClassesThatLookLikeSlipsAreAskedAbout(t *testing.T) {
	for third, want := range map[string]string{
		"NA": `the value "NA"`, "?": `the value "?"`, "Cat": `both "Cat" and "cat"`,
		"dog.": `both "dog" and "dog."`, "ｄｏｇ": `both "dog" and`,
	} {
		path := file(t, "t.csv", "a,y\n1,cat\n2,dog\n3,"+third+"\n")
		refused(t, path, "", want, "set label_kind to classes")
		equal(t, "3", len(read(t, path, `label_kind: "classes"`).Classes))
	}
	equal(t, "[- A a none]", read(t, file(t, "t.csv", "x,y\n1,a\n2,A\n3,none\n4,-\n"), "").Classes)
}

func TestTimeStampsKeepTheirPrecision(t *testing.T) {
	const start = 1_760_000_000_000
	text := column("kind,t,year,y", 9, func(i int) string {
		return fmt.Sprintf("%c,%d,%d,%d", 'a'+i%2, start+100*i, 2019+i%2, i/5)
	})
	path := file(t, "t.csv", text)
	r := read(t, path, "")
	equal(t, "[0 0 1.7600000004e+12 0] [0 1 -300 2020 0]", r.Offsets, r.sorted()[0])
	_, rows, err := inputsOf(t, file(t, "new.csv", fmt.Sprintf("t,year,kind\n%d,2019,a\n", start+401)), &r.Layout)
	equal(t, "[[1 0 1 2019]] <nil> 1760000000401", rows, err, r.FormatInput(2, 1))

	sameHash(t, "a dropped row", r, file(t, "t.csv", text+"a,5,,1\n"), `missing: "drop"`)
	equal(t, "[] []", read(t, path, "center: false").Offsets, read(t, file(t, "f.csv", flowers()), "").Offsets)
	refused(t, path, `label: "t"`, `the label, column "t", runs from 1760000000000 to 1760000000800`)

	npz := func(times ...int64) string {
		arrays := files{"x_train.npy": array("<i8", times, 2), "y_train.npy": array("|u1", []byte{0, 1}, 2)}
		return file(t, "a.npz", zipOf("", arrays))
	}
	refused(t, npz(start, start+100), "", "x_train.npy: value 1 of the rows runs from 1760000000000 to 1760000000100")
	equal(t, "2 2", read(t, npz(start, 2*start), "").Train.Rows,
		read(t, npz(start, start+100), "center: false").Train.Rows)
}

func TestACIFARFolderMustBeWhole(t *testing.T) {
	record, whole := make([]byte, 1+cifarPixels), files{}
	whole["test_batch.bin"] = record
	for i := range 5 {
		whole[fmt.Sprintf("data_batch_%d.bin", i+1)] = record
	}
	equal(t, "5", read(t, idxtest.Folder(t, whole), "").Train.Rows)
	for _, lost := range []string{"data_batch_3.bin", "test_batch.bin"} {
		rest := maps.Clone(whole)
		delete(rest, lost)
		for _, source := range []string{idxtest.Folder(t, rest), file(t, "c.tar", tarOf("c/", rest))} {
			refused(t, source, "", "the source lacks "+lost, "set partial")
			read(t, source, "partial: true")
		}
	}
	one := files{"data_batch_1.bin": record}
	refused(t, idxtest.Folder(t, one), "", "the source lacks data_batch_2.bin")
	read(t, idxtest.Folder(t, one), `file: "data_batch_1.bin"`)
	read(t, file(t, "data_batch_1.bin", record), "")
}

func TestASourceOfWhichMuchIsPassedOverIsRefused(t *testing.T) {
	image := pngOf(pattern(4, 4, 0))
	with := func(name string, content []byte) string {
		all := files{}
		for i := range 6 {
			all[fmt.Sprintf("%c/%d.png", 'a'+i%2, i)] = image
			all[fmt.Sprintf(name, 'a'+i%2, i)] = content
		}
		return idxtest.Folder(t, all)
	}
	for _, c := range []struct {
		source, options string
	}{
		{with("%c/scan%d.dcm", []byte("DICM")), ""},
		{with("c/%c%d.jxl", []byte("\xff\x0a")), ""},
		{with("%c%d.png", image), ""},
		{with("%c/more%d.gif", []byte("GIF89a")), "skip_unreadable: true"},
		{with("%c/cut%d.png", image[:len(image)-20]), "skip_unreadable: true"},
	} {
		refused(t, c.source, c.options, "6 files would be passed over", "set partial")
		equal(t, "6", read(t, c.source, c.options+" partial: true").Train.Rows)
	}
	for _, name := range []string{"%c/%d.raw", "boxes/%c/%d.xml"} { // Each of these files belongs to an image.
		equal(t, "6", read(t, with(name, []byte("<boxes/>")), "").Train.Rows)
	}

	flat := files{"labels.csv": tableOf("id,label")}
	arrays := files{"x_train.npy": array("<f4", []float32{1}, 1), "y_train.npy": array("<f4", []float32{1}, 1)}
	for i := range 6 {
		flat[fmt.Sprint(i, ".png")], arrays[fmt.Sprintf("x_train_%d.npy", i)] = image, arrays["x_train.npy"]
	}
	refused(t, idxtest.Folder(t, flat), "", "6 files would be passed over beside labels.csv", "set file")
	refused(t, idxtest.Folder(t, arrays), "", "6 files would be passed over")
	r := read(t, idxtest.Folder(t, flat), `file: "labels.csv"`)
	equal(t, "20", len(slices.Concat(r.rows(dataset.Train), r.rows(dataset.Test))))
}
