package ingest

import (
	"fmt"
	"image"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

// dot returns a PNG file of one grey pixel, by whose value a test can tell which image a row came from.
func dot(value int) []byte {
	return pngOf(&image.Gray{Pix: []byte{byte(value)}, Stride: 1, Rect: image.Rect(0, 0, 1, 1)})
}

// dots returns a PNG file for each of the names, which are separated by spaces, together with other files. The images
// have the values 1, 2 and so on. others holds each further file's name and then its text.
func dots(names string, others ...string) files {
	content := files{}
	for i, name := range strings.Fields(names) {
		content[name+".png"] = dot(i + 1)
	}
	for pair := range slices.Chunk(others, 2) {
		content[pair[0]] = []byte(pair[1])
	}
	return content
}

// labelled lists the value and the label of each image, as in "1a 2b | | 3a", with the training, validation and test
// splits in that order.
func (r result) labelled() string {
	var splits []string
	for split := range dataset.Test + 1 {
		var images []string
		for _, row := range slices.SortedFunc(slices.Values(r.rows(split)), slices.Compare) {
			label := fmt.Sprint("=", row[r.Inputs()])
			if r.Classes != nil {
				label = r.Classes[int(row[r.Inputs()])]
			}
			images = append(images, fmt.Sprint(math.Round(255*float64(row[0])), label))
		}
		splits = append(splits, strings.Join(images, " "))
	}
	return strings.Join(strings.Fields(strings.Join(splits, " | ")), " ")
}

func (r result) noted(t *testing.T, words ...string) {
	t.Helper()
	for _, want := range words {
		if !strings.Contains(r.notes, want) {
			t.Errorf("the notes lack %q:\n%s", want, r.notes)
		}
	}
}

func TestSplitFoldersUnderUsualNames(t *testing.T) {
	for _, names := range [][2]string{
		{"seg_train/seg_train", "seg_test/seg_test"}, {"Training", "Testing"}, {"training_set", "test_set"},
		{"TrainSet", "TestSet"}, {"trainset", "testset"}, {"train2017", "test2017"}, {"training", "evaluation"},
		{"asl_alphabet_train", "asl_test"}, {"DATA/TRAIN", "DATA/TEST"}, {"Train Images", "holdout"},
	} {
		content := dots("T/a/1 T/b/1 U/a/1 U/b/1")
		renamed := files{}
		for name, data := range content {
			renamed[strings.NewReplacer("T/", names[0]+"/", "U/", names[1]+"/").Replace(name)] = data
		}
		equal(t, "1a 2b | | 3a 4b", read(t, idxtest.Folder(t, renamed), "").labelled())
	}
	for names, want := range map[string]string{
		"train/a/1 train/b/1 eval/a/1 test/b/1":            "1a 2b | 3a | 4b",
		"bullet_train/1 test_tube/1":                       "1bullet_train 2test_tube | |",
		"bullet_train/1 steam_train/1":                     "1bullet_train 2steam_train | |",
		"valid/1 invalid/1":                                "1valid 2invalid | |",
		"bullet_train/red/1 bullet_train/blue/1 car/old/1": "1bullet_train 2bullet_train 3car | |",
	} {
		equal(t, want, read(t, idxtest.Folder(t, dots(names)), "").labelled())
	}
	refused(t, idxtest.Folder(t, dots("cat_train/1 cat_test/1 dog_train/1 dog_test/1")), "", "not one each of train")
}

func TestATestSetWithoutLabelsIsLeftOut(t *testing.T) {
	for _, folder := range []string{"test", "test/images", "test/test", "test/unknown", "seg_pred/seg_pred"} {
		names := "train/a/1 train/b/1"
		for i := range 6 {
			names += fmt.Sprintf(" %s/%d", folder, i)
		}
		r := read(t, idxtest.Folder(t, dots(names)), "")
		equal(t, "1a 2b | |", r.labelled())
		r.noted(t, "a set of 6 images in "+strings.Split(folder, "/")[0]+" has no labels")
	}
	x, y := array("|u1", []byte{1, 2}, 2, 1, 1), array("|i1", []int8{0, 1}, 2)
	images, labels := fifty()
	for _, content := range []files{
		{"x_train.npy": x, "y_train.npy": y, "x_test.npy": x},
		{"x_train.npy": x, "y_train.npy": y, "x_test.npy": x, "y_test.npy": array("|i1", []int8{-1, -1}, 2)},
		{"train-images": images, "train-labels": labels, "t10k-images": images},
	} {
		r := read(t, idxtest.Folder(t, content), "")
		r.noted(t, "has no labels, so it is left out")
		equal(t, fmt.Sprint((r.Train.Rows+r.Test.Rows)/10), r.Test.Rows)
	}
}

func TestFilesOfLabels(t *testing.T) {
	const plain = "1a 2b | |"
	for name, c := range map[string]struct {
		content files
		want    string
		notes   []string
	}{
		"beside a folder": {
			dots("images/x images/y", "labels.csv", "file_name,label\nx.png,a\ny.png,b\n"), plain, nil,
		},
		"among the images": {
			dots("x y", "list.tsv", "breed\tid\na\tx\nb\ty\n"), plain, []string{`column "breed"`},
		},
		"without a header":      {dots("x y", "labels.txt", "x.png a\ny.png b\n"), plain, nil},
		"a title and no header": {dots("x y", "labels.csv", "My photos,\n\nx.png,a\ny.png,b\n"), plain, nil},
		"ids written as floats": {dots("7 8", "labels.csv", "id,label\n7.0,a\n8.0,b\n"), plain, nil},
		"a submission shows the label": {
			dots("i/x i/y i/z", "train.csv", "id,by,kind\nx,me,a\ny,you,b\n", "sampleSubmission.csv", "id,kind\nz,a\n"),
			plain, nil,
		},
		"paths of another machine": {
			dots("i/x i/y", "train.csv", "path;class\nC:\\data\\i\\x.PNG;a\n../input/set/i/y.png;b\n"), plain, nil,
		},
		"pandas' row numbers": {dots("i/1 i/0", "t.csv", ",id,kind\n0,1,a\n1,0,b\n"), plain, nil},
		"Hugging Face's parts": {
			dots("part1/x part2/x", "metadata.csv", "file_name,label\npart1/x.png,dog\npart2/x.png,cat\n"),
			"1dog 2cat | |", nil,
		},
		"Hugging Face's splits": {
			dots("train/x train/y test/x", "train/metadata.csv", "file_name,label\nx.png,a\ny.png,b\n",
				"test/metadata.csv", "file_name,label\nx.png,b\n"),
			"1a 2b | | 3b", nil,
		},
		"JSON Lines": {
			dots("i/x i/y", "metadata.jsonl", `{"file_name": "i/x.png", "label": "a", "tags": []}`+"\n"+
				`{"label": "b", "tags": [1, 2], "file_name": "i/y.png"}`),
			plain, nil,
		},
		"Parquet": {
			merged(dots("x y"), files{"metadata.parquet": shardOf("",
				[]struct{ File, Label string }{{"x.png", "a"}, {"y.png", "b"}}...)}),
			plain, nil,
		},
		"captions beside class folders": {
			dots("a/x b/y", "metadata.csv", "file_name,text\na/x.png,A cat\nb/y.png,A dog\n"), plain,
			[]string{"passed over: 1 of them, such as metadata.csv"},
		},
		"numbers for class folders": {dots("a/x b/y", "train.csv", "path,label\na/x.png,1\nb/y.png,0\n"), plain, nil},
		"Kaggle's": {
			dots("train_images/1 train_images/2 test_images/1", "train.csv", "id,age,kind\n1,7,a\n2,9,b\n",
				"test.csv", "id,age\n1,8\n", "sample_submission.csv", "id,kind\n1,a\n"),
			plain, []string{"1 images in test_images has no labels"},
		},
		"archives beside the labels": {
			files{
				"train.zip": zipOf("train/", dots("1 2")), "test.tar": tarOf("", dots("1")),
				"labels.csv": []byte("id,label\n1,a\n2,b\n"),
			},
			plain, []string{"1 images in test has no labels"},
		},
		"a submission names the test images": {
			dots("images/x images/y images/z", "train.csv", "image,label\nx,a\ny,b\n",
				"sample_submission.csv", "image,label\nz,a\n"),
			plain, []string{"1 images in images has no labels"},
		},
		"hidden labels": {
			dots("i/x i/y i/z", "train.csv", "id,label\nx,0\ny,1\n", "test.csv", "id,label\nz,-1\n"),
			"10 21 | |", []string{"has no labels"},
		},
		"-1 as a class": {
			dots("i/x i/y i/z", "train.csv", "id,label\nx,-1\ny,1\n", "test.csv", "id,label\nz,-1\n"),
			"1-1 21 | | 3-1", nil,
		},
		"a column of splits": {
			dots("i/x i/y i/z", "all.csv", "file,kind,split\nx.png,a,train\ny.png,b,Train\nz.png,a,valid\n"),
			"1a 2b | 3a |", nil,
		},
		"lists of each split": {
			dots("i/x i/y i/z", "labels.csv", "file,kind\nx.png,a\ny.png,b\nz.png,a\n", "test.txt", "z.png\n"),
			"1a 2b | | 3a", nil,
		},
		"converted images": {
			dots("x y", "labels.csv", "file,label\nx.jpg,a\ny.jpg,b\n"),
			plain, []string{"another extension: 2 of them"},
		},
		"real labels": {dots("x y", "ages.csv", "image,age\nx.png,0.5\ny.png,31\n"), "1=0.5 2=31 | |", nil},
		"Tiny ImageNet": {
			dots("train/a/images/0 train/b/images/0 val/images/val_0 test/images/test_0", "wnids.txt", "a\nb\n",
				"train/a/a_boxes.txt", "0.png\t0\t0\t7\t7\n", "val/val_annotations.txt", "val_0.png\tb\t0\t0\t7\t7\n"),
			"1a 2b | 3b |", []string{"1 images in test has no labels", "2 of them, such as train/a/a_boxes.txt"},
		},
		"padded folders and a test file": {
			dots("Train/00/x Train/01/y Test/z", "Test.csv", "Width,ClassId,Path\n8,1,Test/z.png\n"),
			"10 21 | | 31", nil,
		},
		"a repeated row and an unlisted image": {
			dots("x y z", "labels.csv", "file,label\nx.png,a\ny.png,b\nx.png,a\n"), plain,
			[]string{"1 of them, such as labels.csv line 4", "passed over: 1 of them, such as z.png"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := read(t, idxtest.Folder(t, c.content), "")
			equal(t, c.want, r.labelled())
			r.noted(t, c.notes...)
			sameHash(t, "in an archive", r, file(t, "a.zip", zipOf("my test/", c.content)), "")
		})
	}
}

func TestListsGiveTheSplitsOfClassFoldersOnRequest(t *testing.T) {
	content := dots("images/a/1 images/b/1 images/b/2", "meta/train.txt", "a/1\nb/1\n", "meta/test.txt", "b/2\n")
	source := idxtest.Folder(t, files{"food.zip": zipOf("", content), "preview.png": dot(9)})
	r := read(t, source, "")
	equal(t, "1a 2b 3b | |", r.labelled())
	r.noted(t, "meta/test.txt assigns images to splits, and is not used; set label_file")
	equal(t, "1a 2b | | 3b", read(t, source, `label_file: "meta/*.txt"`).labelled())
}

func TestPredictingOpensTheArchivesThatTrainingOpened(t *testing.T) {
	source := idxtest.Folder(t, files{
		"train.zip": zipOf("", dots("x y")), "test.zip": zipOf("", dots("z")),
		"train.csv": []byte("id,label\nx,a\ny,b\n"),
	})
	names, _, err := inputsOf(t, source, &read(t, source, "").Layout)
	equal(t, "[test/z.png train/x.png train/y.png] <nil>", names, err)
}

func TestFoldersAndAFileOfLabelsGiveOneHash(t *testing.T) {
	folders, flat, rows := files{}, files{}, "file_name,label\n"
	for i := range 30 {
		name, class := fmt.Sprintf("%02d.png", i), string(rune('a'+i%3))
		folders[class+"/"+name], flat[name] = dot(i), dot(i)
		rows = strings.Replace(rows, "\n", "\n"+name+","+class+"\n", 1)
	}
	flat["labels.csv"] = []byte(rows)
	sameHash(t, "labels.csv", read(t, idxtest.Folder(t, folders), ""), idxtest.Folder(t, flat), "")
}

func TestAnEmptyClassFolderKeepsItsNumber(t *testing.T) {
	content := dots("train/a/1 train/c/1 test/c/1")
	onDisk := idxtest.Folder(t, content)
	must(0, os.Mkdir(filepath.Join(onDisk, "train/b"), 0o700))
	hidden, listed := maps.Clone(content), maps.Clone(content)
	hidden["train/b/.gitkeep"], listed["train/b/"] = nil, nil
	for _, source := range []string{
		onDisk, idxtest.Folder(t, hidden), file(t, "a.tar", tarOf("./", hidden)), file(t, "a.zip", zipOf("p/", listed)),
	} {
		r := read(t, source, "")
		equal(t, "[a b c] 1a 2c | | 3c", r.Classes, r.labelled())
		r.noted(t, "are empty, and stay classes that the model will not learn: b")
	}
}

func TestClassFoldersThatDifferOnlyInSpellingAreAskedAbout(t *testing.T) {
	for _, twin := range []string{"SOUTH", "south.", "ｓｏｕｔｈ", "south "} {
		source := file(t, "a.zip", zipOf("", files{"south/1.png": dot(1), twin + "/1.png": dot(2)}))
		refused(t, source, "", `"south"`, "set label_kind to classes")
		equal(t, "2", len(read(t, source, `label_kind: "classes"`).Classes))
	}
}

func FuzzFileOfLabels(f *testing.F) {
	f.Add("file_name,label\nx.png,a\ny,b\n", "x.png\n")
	f.Add("i/x.png 1 2\n..\\y.png 0 2\n", "id;split;y\nz;val;1,5\n")
	f.Fuzz(func(t *testing.T, train, test string) {
		for _, options := range []string{"", `missing: "drop" max_rows: 1`} {
			refusedOrSound(t, options, dots("i/x i/y j/y j/z", "train.csv", train, "j/test.txt", test))
		}
	})
}
