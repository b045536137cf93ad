package ingest

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/testkit/idxtest"
)

// A remedy is one way to follow the advice in an error: a change to the options, to the files, or to both.
type remedy struct {
	advice  string // the words of the error that this follows
	options string // the options to use instead of those that were refused
	change  files  // the files to write, or to remove if their content is nil
}

// A refusal is a source that is refused, with a remedy for each piece of advice in the error.
type refusal struct {
	content  files
	options  string
	remedies []remedy
}

func removing(names string) files {
	change := files{}
	for name := range strings.FieldsSeq(names) {
		change[name] = nil
	}
	return change
}

func merged(all ...files) files {
	content := files{}
	for _, part := range all {
		maps.Copy(content, part)
	}
	return content
}

// numberedNames returns the names that a pattern gives for the numbers from 0 to n-1, separated by spaces.
func numberedNames(pattern string, n int) (names string) {
	for i := range n {
		names += fmt.Sprintf(pattern+" ", i)
	}
	return names
}

// followAll checks that each source is refused with the given advice, and is read once that advice has been followed.
func (l *adviceLog) followAll(refusals []refusal) {
	for _, c := range refusals {
		refusedWith := l.source(idxtest.Folder(l.T, c.content), c.options)
		for _, r := range c.remedies {
			changed := merged(c.content, r.change)
			maps.DeleteFunc(changed, func(_ string, content []byte) bool { return content == nil })
			l.follow(refusedWith, r.advice, l.source(idxtest.Folder(l.T, changed), r.options))
		}
	}
}

func (l *adviceLog) followOnFoldersOfImages() {
	const labels = "file_name,label\nx.png,a\ny.png,b\n"
	pair, split := dots("a/1 b/1"), dots("train/a/1 train/b/1")
	six := func(pattern string, content []byte) files {
		all := files{}
		for name := range strings.FieldsSeq(numberedNames(pattern, 6)) {
			all[name] = content
		}
		return all
	}
	large, cut := pngOf(pattern(1200, 1200, 0)), dot(1)[:len(dot(1))-20]
	l.followAll([]refusal{
		{dots("x y"), "", []remedy{
			{"a folder for each class", "", merged(removing("x.png y.png"), pair)},
			{"labels.csv with the columns file_name and label", "", dots("", "labels.csv", labels)},
		}},
		{dots("train/x train/y test/z"), "", []remedy{
			{"sort them into a folder for each class", "", merged(removing("train/x.png train/y.png"), split)},
			{"add a file such as labels.csv", "", dots("", "labels.csv", labels)},
		}},
		{merged(split, dots("val/x val/y")), "", []remedy{
			{"sort them into", "", merged(removing("val/x.png val/y.png"), dots("val/a/x"))},
			{"add a file such as labels.csv", "", dots("", "labels.csv", labels)},
			{"set partial to leave them out", "partial: true", nil},
		}},
		{merged(split, dots("more/a/1")), "", []remedy{
			{"rename or remove more", "", removing("more/a/1.png")},
			{"rename or remove more", "", merged(removing("more/a/1.png"), dots("val/a/1"))},
			{"set file to one folder", `file: "train"`, nil},
		}},
		{dots("val/a/1 val/b/1 test/a/1"), "", []remedy{{"set file to the one to train on", `file: "val"`, nil}}},
		{dots("one/a/1 one/b/1 two/a/1 two/b/1"), "", []remedy{
			{"set file to one folder", `file: "two"`, nil},
			{"arrange them as train/CLASS", "", merged(
				removing("one/a/1.png one/b/1.png two/a/1.png two/b/1.png"), split, dots("test/a/1 test/b/1"))},
		}},
		{merged(split, dots("test/c/1")), "", []remedy{
			{"rename or remove it", "", merged(removing("test/c/1.png"), dots("test/a/1"))},
			{"set unseen_classes", "unseen_classes: true", nil},
		}},
		{dots("cat/1 Cat./1 dog/1"), "", []remedy{
			{"merge their folders", "", merged(removing("Cat./1.png"), dots("cat/2"))},
			{"set label_kind to classes", `label_kind: "classes"`, nil},
		}},
		{merged(pair, files{"b/2.png": cut}), "", []remedy{
			{"replace or remove it", "", dots("b/2")}, {"replace or remove it", "", removing("b/2.png")},
			{"set skip_unreadable", "skip_unreadable: true", nil},
		}},
		{merged(pair, files{"b/2.heic": []byte("\x00\x00\x00\x18ftypheic")}), "", []remedy{
			{"save it as PNG", "", merged(removing("b/2.heic"), dots("b/2"))},
			{"set skip_unreadable", "skip_unreadable: true", nil},
		}},
		{merged(pair, six("b/x%d.png", cut)), "skip_unreadable: true", []remedy{
			{"get them again", "skip_unreadable: true", six("b/x%d.png", dot(1))},
			{"set partial", "skip_unreadable: true partial: true", nil},
		}},
		{merged(pair, six("b/x%d.dcm", []byte("DICM"))), "", []remedy{
			{"convert them to PNG in their class's folder", "", six("b/x%d.png", dot(1))},
			{"move them away", "", six("b/x%d.dcm", nil)}, {"set partial", "partial: true", nil},
		}},
		{merged(pair, files{"b/1.png": pngOf(pattern(2, 2, 0))}), "", []remedy{
			{"set resize", "resize: [224, 224]", nil},
		}},
		{files{"a/1.png": large, "b/1.png": large}, "", []remedy{
			{"set resize to a smaller", "resize: [224, 224]", nil},
		}},
		{pair, `label: "y"`, []remedy{
			{"remove it", "", nil},
			{"set label_file to a file", `label: "y" label_file: "l.csv"`, dots("", "l.csv", "file,y\na/1,p\nb/1,q\n")},
		}},
		{pair, `label_kind: "real"`, []remedy{{"remove it", "", nil}}},
	})
}

func (l *adviceLog) followOnFilesOfLabels() {
	text := func(rows string) files { return dots("", "labels.csv", rows) }
	with := func(rows string) files { return merged(dots("i/x i/y i/z"), text(rows)) }
	good := text("file,label\nx.png,a\ny.png,b\nz.png,a\n")
	const splits = "file,label,split\nx.png,a,train\ny.png,b,train\n"
	long := splits + strings.Repeat("y.png,b,train\n", 2000) // The first rows tell which column holds the splits.
	many := func(label string) files {
		return merged(dots(numberedNames("i%d", 24)), text(column("id,label,kind", 24, func(i int) string {
			return fmt.Sprintf("i%d,"+label+",%d", i, 7*i, i%2)
		})))
	}
	l.followAll([]refusal{
		{with("file,age,kind\nx.png,1,a\ny.png,2,b\n"), "", []remedy{
			{"set label to one of age, kind", `label: "kind"`, nil},
		}},
		{with("left,right,label\nx.png,y.png,a\ny.png,z.png,b\n"), "", []remedy{
			{"set image to one of left, right", `image: "right"`, nil},
		}},
		{merged(with(""), good), `label: "file"`, []remedy{
			{"set it to the column of their labels", `label: "label"`, nil},
		}},
		{merged(with(""), good), `label_file: "x.csv"`, []remedy{
			{"its tables are labels.csv", `label_file: "labels.csv"`, nil},
		}},
		{with("id,label\nx,a\nq,b\nr,b\ny,b\n"), `label_file: "*.csv" missing: "drop"`, []remedy{
			{"set image to the column that does", `label_file: "*.csv" missing: "drop" image: "id"`, nil},
		}},
		{with("file,label\nx.png,a\ny.png,b\nq.png,b\n"), "", []remedy{
			{"add it", "", dots("i/q")}, {"set missing to drop", `missing: "drop"`, nil},
		}},
		{dots("train/x train/y test/z", "train.csv", "id,label\nx,a\ny,b\nz,a\n"), "", []remedy{
			{"write its folder", "", dots("", "train.csv", "id,label\nx,a\ny,b\ntest/z,a\n")},
			{"set missing to drop", `missing: "drop"`, nil},
		}},
		{with("file,label\nx.png,a\ny.png,b\nz.png,\n"), "", []remedy{
			{"give it one", "", good}, {"set missing to drop", `missing: "drop"`, nil},
		}},
		{with("file,label\nx.png,0\ny.png,1\nz.png,NA\n"), "", []remedy{
			{"set missing to drop", `missing: "drop"`, nil},
			{"set label_kind to classes", `label_kind: "classes"`, nil},
		}},
		{merged(dots("images/x images/y images/z masks/x"), good), "", []remedy{
			{"write the folder and the extension", "", text("file,label\nimages/x.png,a\ny.png,b\n")},
			{"move the other images away", "", removing("masks/x.png")},
		}},
		{merged(with(""), good, dots("", "old.csv", "file,label\nx.png,b\n")), "", []remedy{
			{"remove a row", "", dots("", "old.csv", "file,label\n")},
			{"set label_file to the one file to read", `label_file: "labels.csv"`, nil},
		}},
		{with("file,label,split\nx.png,a,train\ny.png,b,train\nx.png,a,test\n"), "", []remedy{
			{"remove a row", "", good},
		}},
		{merged(with(splits), dots("", "old.csv", "file,label,split\nx.png,a,test\n")), "", []remedy{
			{"set label_file to the one file to read", `label_file: "labels.csv"`, nil},
		}},
		{with(long + "z.png,a,later\n"), "", []remedy{
			{"change it to train, val or test", "", text(long + "z.png,a,val\n")},
		}},
		{merged(dots("p/x q/y"), text("file,label\nx.png,a\ny.png,b\n")), "", []remedy{
			{"set label_file to labels.csv", `label_file: "labels.csv"`, nil},
			{"or to none", `label_file: "none"`, nil},
		}},
		{with("file,label\nx.png,\"1,5\"\ny.png,2\n"), "", []remedy{
			{"set decimal to comma", `decimal: "comma"`, nil}, {"label_kind to classes", `label_kind: "classes"`, nil},
		}},
		{merged(with(""), good), `label_kind: "real"`, []remedy{
			{"correct it", `label_kind: "real"`, text("file,label\nx.png,1\ny.png,2\n")},
			{"remove label_kind", "", nil},
		}},
		{with("file,label\nx.png,0\ny.png,1\nz.png,#REF!\n"), "", []remedy{
			{"correct it", "", good}, {"set label_kind to classes", `label_kind: "classes"`, nil},
		}},
		{many("%d"), "", []remedy{
			{"set label_kind to classes", `label_kind: "classes"`, nil}, {"or real", `label_kind: "real"`, nil},
		}},
		{many("photo %d"), "", []remedy{
			{"set label to another column", `label: "kind"`, nil},
			{"label_kind to classes", `label_kind: "classes"`, nil},
		}},
		{merged(with(""), good, dots(numberedNames("i/more%d", 6))), "", []remedy{
			{"give them rows in labels.csv", "", text("file,label\nx.png,a\n" + numberedNames("more%d.png,b\n", 6))},
			{"move them away", "", removing(numberedNames("i/more%d.png", 6))}, {"set partial", "partial: true", nil},
		}},
		{merged(dots(numberedNames("i/t%d", 5)), with("file,label\nx.png,0\ny.png,1\n"),
			dots("", "test.csv", "file,label\n"+numberedNames("t%d.png,0\n", 5))), "", []remedy{
			{"remove their column", "", dots("", "test.csv", "file\n"+numberedNames("t%d.png\n", 5))},
			{"set label_kind", `label_kind: "classes"`, nil},
		}},
		{with("file\nx.png\ny.png\n"), "", []remedy{{"with the columns file_name and label", "", good}}},
	})
}

func (l *adviceLog) followOnParquetImages() {
	type wide struct {
		Left, Right  []byte
		Fine, Coarse int32
	}
	shard := hubShard(`["a", "b"]`, 1, 0, 1)
	twice := files{"a.parquet": shardOf("", wide{dot(1), dot(2), 0, 1}, wide{dot(3), dot(4), 1, 0})}
	l.followAll([]refusal{
		{twice, `label: "fine"`, []remedy{{"set image to one of Left, Right", `image: "Right" label: "fine"`, nil}}},
		{twice, `image: "Left"`, []remedy{{"set label to one of Fine, Coarse", `image: "Left" label: "Coarse"`, nil}}},
		{files{"a.parquet": shard}, `format: "text"`, []remedy{{"remove format", "", nil}}},
		{files{"a.parquet": hubShard(`["a", "b"]`, 1, 0, 1, -1)}, "", []remedy{
			{"set missing to drop", `missing: "drop"`, nil},
		}},
		{files{"a.parquet": hubShard(`["a"]`, 1, 0, 1)}, "", []remedy{
			{"save it again", "", files{"a.parquet": shard}},
		}},
		{files{"train-0-of-2.parquet": shard}, "", []remedy{
			{"download the others", "", files{"train-1-of-2.parquet": shard}}, {"set partial", "partial: true", nil},
		}},
		{files{"train-0.parquet": shard, "extra-0.parquet": shard}, "", []remedy{
			{"set file to the file or folder", `file: "extra-0.parquet"`, nil}, {"set partial", "partial: true", nil},
		}},
		{files{"big/train-0.parquet": shard, "small/train-0.parquet": shard}, "", []remedy{
			{"set file to the file or folder", `file: "small"`, nil},
		}},
		{files{"val.parquet": shard, "test.parquet": shard}, "", []remedy{
			{"set file to the one", `file: "val.parquet"`, nil},
		}},
		{files{"train.parquet": shard, "test.parquet": hubShard(`["b", "a"]`, 1, 0)}, "", []remedy{
			{"set file to the one to read", `file: "train.parquet"`, nil},
		}},
		{merged(twice, files{"0.parquet": shard}), "", []remedy{
			{"set file to the one to read", `file: "0.parquet"`, nil},
		}},
	})
}

func (l *adviceLog) followOnArrays() {
	x, y := array("<f4", []float32{1, 2}, 2), array("|i1", []int8{0, 1}, 2)
	good := files{"x_train.npy": x, "y_train.npy": y}
	with := func(name string, content []byte) files { return merged(good, files{name + ".npy": content}) }
	asCSV, six := merged(removing("x_train.npy y_train.npy"), dots("", "t.csv", tidyTable)), files{}
	for name := range strings.FieldsSeq(numberedNames("part%d.npy", 6)) {
		six[name] = x
	}
	l.followAll([]refusal{
		{files{"arr_0.npy": x, "arr_1.npy": y}, "", []remedy{
			{"np.savez(file, x_train=x, y_train=y)", "", merged(removing("arr_0.npy arr_1.npy"), good)},
		}},
		{with("train_x", x), "", []remedy{{"keep one", "", removing("train_x.npy")}}},
		{with("train_x", x), `inputs: "x"`, []remedy{{"keep one", `inputs: "x"`, removing("train_x.npy")}}},
		{good, `inputs: ["x", "x"]`, []remedy{{"list each array only once", `inputs: "x"`, nil}}},
		{merged(good, six), "", []remedy{
			{"join them into x_train and y_train", "", merged(removing(numberedNames("part%d.npy", 6)), files{
				"x_train.npy": array("<f4", make([]float32, 14), 14),
				"y_train.npy": array("|i1", bytes.Repeat([]byte{0, 1}, 7), 14),
			})},
			{"remove them", "", removing(numberedNames("part%d.npy", 6))}, {"set partial", "partial: true", nil},
		}},
		{with("x_train", array("|S1", []byte("ab"), 2)), "", []remedy{{"save a table as CSV", "", asCSV}}},
		{with("x_train", bytes.Replace(x, []byte("'<f4'"), []byte("[(1)]"), 1)), "", []remedy{
			{"save plain arrays", "", good}, {"a CSV file", "", asCSV},
		}},
		{with("y_train", npyHeader("|O", "False", 2)), "", []remedy{
			{"astype(np.float32)", "", files{"y_train.npy": x}},
			{"astype(str) for labels", "", files{"y_train.npy": array("<U1", []rune("ab"), 2)}},
		}},
		{with("x_train", x[:20]), "", []remedy{{"save or download it again", "", good}}},
		{with("x_train", npyHeader("<f4", "True", 2, 2)), "", []remedy{
			{"save or download it again", "", files{
				"x_train.npy": append(npyHeader("<f4", "True", 2, 2), make([]byte, 16)...),
			}},
		}},
		{files{
			"x_train.npy": array("<f4", []float32{1, 2, float32(math.NaN())}, 3),
			"y_train.npy": array("|i1", []int8{0, 1, 1}, 3),
		}, "", []remedy{
			{"replace it", "", files{"x_train.npy": array("<f4", []float32{1, 2, 3}, 3)}}, {"drop the row", "", good},
		}},
		{merged(good, files{"x_test.npy": x, "y_test.npy": y}), "test: 0.5", []remedy{{"remove it", "", nil}}},
		{with("x_val", x), "", []remedy{
			{"needs both x_validation and y_validation", "", files{"y_validation.npy": y}},
		}},
		{merged(good, files{"x_test.npy": array("|u1", []byte{1, 2}, 2), "y_test.npy": y}), "", []remedy{
			{"save them alike", "", files{"x_test.npy": x}},
		}},
		{with("y_train", array("|i1", []int8{-1, 1}, 2)), "", []remedy{
			{"renumber them", "", good}, {"set label_kind to real", `label_kind: "real"`, nil},
		}},
		{with("y_train", array("|i1", []int8{0, 1, 1, 0}, 2, 2)), "", []remedy{
			{"save its argmax", "", good}, {"set label_kind to real", `label_kind: "real"`, nil},
			{"or to classes", `label_kind: "classes"`, nil},
		}},
		{with("y_train", array("|S1", []byte("ab"), 2)), `label_kind: "real"`, []remedy{{"remove it", "", nil}}},
		{with("x_train", array("|u1", make([]byte, 54), 2, 3, 3, 3)), "", []remedy{
			{"set channels_last to true", "channels_last: true", nil}, {"or false", "channels_last: false", nil},
		}},
		{good, "channels_last: true", []remedy{{"remove it", "", nil}}},
		{good, "resize: [2, 2]", []remedy{{"remove it", "", nil}}},
		{with("x_train", array("|u1", []byte{1, 2}, 2, 1, 1)), "resize: [2048, 2048] channels: 3", []remedy{
			{"lower resize", "resize: [8, 8] channels: 3", nil},
		}},
		{with("x_train", array("<f8", []float64{1e12, 1e12 + 1}, 2)), "", []remedy{
			{"subtract 1000000000000 from it", "", files{"x_train.npy": array("<f8", []float64{0, 1}, 2)}},
		}},
		{with("x_train", npyHeader("<c8", "False", 2)), "", []remedy{{"astype(np.float32)", "", good}}},
		{with("x_train", x[:len(x)-1]), "", []remedy{{"download it again", "", good}}},
		{merged(good, files{"x_test.npy": x, "y_test.npy": array("|i1", []int8{0, 2}, 2)}), "", []remedy{
			{"spell them as training does", "", files{"y_test.npy": y}},
			{"set unseen_classes", "unseen_classes: true", nil},
		}},
		{merged(good, files{"x_test.npy": x, "y_test.npy": array("|i1", []int8{1, 0}, 2)}), "max_rows: 1", []remedy{
			{"raise max_rows", "max_rows: 2", nil},
		}},
		{merged(good, files{"x_val.npy": x, "y_val.npy": y}), "validation: 0.5", []remedy{{"remove it", "", nil}}},
		{good, "test: 2", []remedy{{"leave some on each side", "test: 0.5", nil}}},
		{merged(good, dots("a/1 b/1")), "", []remedy{
			{"set format to npz", `format: "npz"`, nil}, {"or images", `format: "images"`, nil},
		}},
	})
}

func (l *adviceLog) followOnIDXCIFARAndText() {
	images, labels := fifty()
	idx := files{"a/train-images": images, "a/train-labels": labels}
	batch := make([]byte, 2+cifarPixels)
	cifar := files{"train.bin": batch, "test.bin": batch}
	notANumber := idxtest.Encode(append(make([]float32, 49), float32(math.NaN())), 50)
	names := dots("", "fine_label_names.txt", numberedNames("class%d", 100))
	prose := strings.Repeat("It was 1 of those days, and yet, somehow, not.\nNobody came.\n", 9)
	wide := strings.Join(strings.Split(prose, ""), "\x00") + "\x00"
	l.followAll([]refusal{
		{merged(idx, files{"b/train-images": images}), "", []remedy{
			{"keep one dataset", "", removing("b/train-images")}, {"set file to the folder of one", `file: "a"`, nil},
		}},
		{idx, `file: "train-images"`, []remedy{{"name the folder that holds them", `file: "a"`, nil}}},
		{merged(idx, files{"a/train-images": images[:30]}), "", []remedy{{"download it again", "", idx}}},
		{files{"a/train-images": labels, "a/train-labels": images}, "", []remedy{{"swapped", "", idx}}},
		{merged(idx, files{"a/train-images": images[:10]}), "", []remedy{{"download it again", "", idx}}},
		{merged(idx, files{"a/train-images": notANumber}), "", []remedy{
			{"replace it", "", files{"a/train-images": idxtest.Encode(make([]float32, 50), 50)}},
			{"drop the row", "", files{
				"a/train-images": idxtest.Encode(make([]float32, 49), 49),
				"a/train-labels": idxtest.Encode(labels[8:57], 49),
			}},
		}},
		{merged(idx, dots("", "t.csv", tidyTable)), `label: "y" partial: true`, []remedy{
			{"remove it", "partial: true", nil},
			{"set format if the source is something else", `label: "y" format: "table" file: "t.csv"`, nil},
		}},
		{idx, `checksum: "` + strings.Repeat("0", 64) + `"`, []remedy{{"remove it", "", nil}}},
		{files{"data_batch_1.bin": batch[1:]}, `partial: true label: "fine"`, []remedy{
			{"remove it", "partial: true", nil},
		}},
		{merged(cifar, files{"train.bin": batch[9:]}), "", []remedy{{"download it again", "", cifar}}},
		{merged(cifar, files{"train.bin": slices.Concat([]byte{0, 200}, batch[2:])}), "", []remedy{
			{"download it again", "", cifar},
		}},
		{merged(cifar, dots("", "fine_label_names.txt", wide)), "", []remedy{
			{"save it as UTF-8", "", names}, {"remove it", "", removing("fine_label_names.txt")},
		}},
		{files{"train.bin": batch}, "", []remedy{
			{"download it again", "", cifar}, {"set partial", "partial: true", nil},
		}},
		{merged(cifar, files{"old/train.bin": batch, "old/test.bin": batch}), "", []remedy{
			{"set file to the folder to read", `file: "old"`, nil},
		}},
		{merged(cifar, dots("", "fine_label_names.txt", "a b")), "", []remedy{
			{"download it again", "", names}, {"or remove it", "", removing("fine_label_names.txt")},
		}},
		{files{"batches.meta": {0x80, 2}, "data_batch_1": {0x80, 2}}, "", []remedy{
			{"download the binary version", "", cifar},
		}},
		{dots("", "a.txt", "Too short."), `format: "text"`, []remedy{
			{"give it more", `format: "text"`, dots("", "a.txt", prose)}, {"lower context", "context: 4", nil},
		}},
		{dots("", "a.txt", wide), `format: "text"`, []remedy{
			{"save it as UTF-8", `format: "text"`, dots("", "a.txt", prose)},
			{"set charset to utf-16le", `format: "text" charset: "utf-16le"`, nil},
			{"set charset to utf-8", `format: "text" charset: "utf-8"`, nil},
		}},
		{dots("", "a.txt", prose, "b.txt", prose), `format: "text"`, []remedy{
			{"set file to the one to read", `format: "text" file: "b.txt"`, nil},
		}},
		{dots("", "a.txt", strings.Repeat("row your boat, gently\n", 9)), "", []remedy{
			{"or text", `format: "text"`, nil},
		}},
	})
}
