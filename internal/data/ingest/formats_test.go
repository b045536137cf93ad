package ingest

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

func TestOneSetOfImagesHasOneHashInEveryFormat(t *testing.T) {
	folder, cifar := files{}, files{}
	first, last, labels := map[string][]byte{}, map[string][]byte{}, map[string][]int64{}
	for i := range 40 {
		split, batch, class := "train", fmt.Sprintf("data_batch_%d.bin", 1+i/6), i/3
		if i >= 30 {
			split, batch, class = "test", "test_batch.bin", i-30
		}
		img, planes := pattern(32, 32, i), make([]byte, cifarPixels)
		for p := range 1024 {
			planes[p], planes[1024+p], planes[2048+p] = img.Pix[4*p], img.Pix[4*p+1], img.Pix[4*p+2]
			last[split] = append(last[split], img.Pix[4*p:][:3]...)
		}
		folder[fmt.Sprintf("%s/%d/%02d.png", split, class, i)] = pngOf(img)
		cifar[batch] = slices.Concat(cifar[batch], []byte{byte(class)}, planes)
		first[split], labels[split] = append(first[split], planes...), append(labels[split], int64(class))
	}
	npz := func(x map[string][]byte, shape ...int) []byte {
		return zipOf("", files{
			"x_train.npy": array("|u1", x["train"], append([]int{30}, shape...)...),
			"y_train.npy": array("<i8", labels["train"], 30),
			"X_test.npy":  array("|u1", x["test"], append([]int{10}, shape...)...),
			"y_test.npy":  array("<i8", labels["test"], 10, 1),
		})
	}
	sources := map[string]string{
		"CIFAR":          file(t, "c.tar.gz", zipped(tarOf("cifar-10-batches-bin/", cifar))),
		"channels first": file(t, "a.npz", npz(first, 3, 32, 32)),
		"channels last":  file(t, "a.tgz", zipped(tarOf("", files{"a.npz": npz(last, 32, 32, 3)}))),
		"tar.gz":         file(t, "p", zipped(tarOf("./outer/inner/", folder))),
	}
	plain := idxtest.Folder(t, folder)
	maps.Copy(folder, files{
		"__MACOSX/train/0/._00.png": {1}, "train/0/Thumbs.db": {1}, "train/0/notes.txt": {1},
		"train_labels.csv": {1}, "preview.png": pngOf(pattern(2, 2, 0)),
	})
	sources["zip with strays"] = file(t, "p.zip", zipOf("photos/", folder))
	for _, options := range []string{"", "resize: [9, 40] channels: 1 validation: 0.2"} {
		want := read(t, plain, options)
		for name, source := range sources {
			sameHash(t, name, want, source, options)
		}
	}
}

func TestMixedImagesArePinned(t *testing.T) {
	grey, deep := image.NewGray(image.Rect(0, 0, 5, 9)), image.NewGray16(image.Rect(0, 0, 30, 3))
	faint := pattern(12, 12, 3)
	indexed := image.NewPaletted(image.Rect(0, 0, 4, 4), color.Palette{color.NRGBA{200, 10, 30, 0}, color.White})
	for i := range 45 {
		grey.Pix[i], deep.Pix[4*i], faint.Pix[4*i+3], indexed.Pix[i%16] = byte(5*i), byte(3*i), byte(i), byte(i%3%2)
	}
	content := files{
		"b/1.JPG": jpegOf(pattern(37, 51, 1)), "b/2.jpg": jpegOf(grey), "b/deeper/3": pngOf(deep),
		"Z/1.jpg": pngOf(faint), "train/1.png": pngOf(indexed),
	}
	refused(t, idxtest.Folder(t, content), "", "Z/1.jpg is 12 x 12, and b/1.JPG is 37 x 51", "set resize")
	r := read(t, idxtest.Folder(t, content), "resize: [8, 10]")
	equal(t, "[Z b train] [3 8 10] 5 fa1a5fc9817ba692dcd455bc243b677dbed449b862f669ff63506ac101ed19c0",
		r.Classes, r.Shape, r.Train.Rows, r.Hash())

	r = read(t, idxtest.Folder(t, files{"a/1.png": pngOf(grey), "a/2.png": pngOf(deep), "b/1.jpg": jpegOf(grey)}), "")
	equal(t, "[1 9 5] true", r.Shape, strings.Contains(r.notes, "1 of 3 images are resized"))
}

func TestBadImageFolders(t *testing.T) {
	good := pngOf(pattern(4, 4, 0))
	huge := jpegOf(pattern(4, 4, 0))
	copy(huge[bytes.Index(huge, []byte{0xff, 0xc0})+5:], "\xff\xff\xff\xff")
	for want, bad := range map[string][]byte{
		"cannot be decoded as a PNG":  good[:len(good)-20],
		"it looks like a web page":    []byte("<html>gone"),
		"cannot be decoded as a GIF":  []byte("GIF89a"),
		"claims 65535 x 65535 pixels": huge,
	} {
		folder := idxtest.Folder(t, files{"a/1.png": good, "b/1.png": good, "b/2.png": bad})
		refused(t, folder, "", "b/2.png", want, "skip_unreadable")
		r := read(t, folder, "skip_unreadable: true")
		equal(t, "2 true", r.Train.Rows, strings.Contains(r.notes, "b/2.png is passed over"))
	}
	for names, want := range map[string]string{
		"1 2":                             "a folder for each class",
		"cats/1 cats/2":                   "at least two classes",
		"train/1 test/1":                  "its images have no labels",
		"train/a/1 train/b/1 val/1":       "val/ has no folder for each class",
		"train/a/1 train/b/1 test/B/1":    "test/B/ is a class that has no training images",
		"train/a/1 train/b/1 more/a/1":    "rename or remove more",
		"one/a/1 one/b/1 two/a/1 two/b/1": "not clear which are the classes",
		"val/a/1 val/b/1 test/a/1":        "none named train",
	} {
		content := files{}
		for name := range strings.FieldsSeq(names) {
			content[name+".png"] = good
		}
		refused(t, idxtest.Folder(t, content), "", want)
	}
}

func TestCIFAR100(t *testing.T) {
	record := func(coarse, fine byte) []byte { return append([]byte{coarse, fine}, make([]byte, cifarPixels)...) }
	names := func(prefix string, n int) []byte {
		return []byte(column("", n, func(i int) string { return fmt.Sprint(prefix, i, "\r") }))
	}
	content := files{
		"train.bin": append(record(19, 99), record(3, 42)...), "test.bin": record(3, 42),
		"fine_label_names.txt": names("f", 100), "coarse_label_names.txt": names("c", 20),
	}
	for options, want := range map[string]string{"": "100 f42", `label: "coarse"`: "20 c3"} {
		r := read(t, idxtest.Folder(t, content), options)
		equal(t, want, len(r.Classes), r.Classes[int(r.rows(dataset.Test)[0][cifarPixels])])
	}
	refused(t, idxtest.Folder(t, content), `label: "medium"`, "fine, coarse")
	for want, train := range map[string][]byte{
		"row 2 has 100 of its 3074 bytes": append(record(0, 0), make([]byte, 100)...),
		"row 1 has the label 100":         record(0, 100),
		"looks like a web page":           []byte("<html>" + strings.Repeat(" ", 3068)),
	} {
		content["train.bin"] = train
		refused(t, idxtest.Folder(t, content), "", want)
	}
	pickles := files{"batches.meta": {0x80, 2}, "data_batch_1": {0x80, 2}}
	refused(t, idxtest.Folder(t, pickles), "", "download the binary version")
}

func TestArrays(t *testing.T) {
	npz := func(x, y []byte) string {
		return file(t, "a.npz", zipOf("", files{"x_train.npy": x, "y_train.npy": y}))
	}
	x, y := array("<f8", []float64{0.5, -1, 2, 300}, 2, 2), array("<i4", []int32{2, 0}, 2)
	for _, c := range []struct {
		x, y          []byte
		options, want string
	}{
		{x, y, "", "[2] [0 1 2] [[0.5 -1 2] [2 300 0]]"},
		{x, y, `label_kind: "real"`, "[2] [] [[0.5 -1 2] [2 300 0]]"},
		{x, array("<f4", []float32{1, 0}, 2), "", "[2] [] [[0.5 -1 1] [2 300 0]]"},
		{x, array("<f4", []float32{1, 0}, 2), `label_kind: "classes"`, "[2] [0 1] [[0.5 -1 1] [2 300 0]]"},
		{x, array("<U2", []rune("zéa\x00"), 2), "", "[2] [a zé] [[0.5 -1 1] [2 300 0]]"},
		{
			array("|u1", []byte{1, 2, 3, 255}, 2, 2), array("<i2", []int16{2, 3, 0, 1}, 2, 2),
			"", "[2] [0 1 2 3] [[1 2 2 3] [3 255 0 1]]",
		},
		{array("|u1", []byte{0, 255, 51, 0}, 2, 1, 2), y, "", "[1 1 2] [0 1 2] [[0 1 2] [0.2 0 0]]"},
		{
			array("|u1", []byte{0, 255, 51, 0}, 1, 1, 2, 2), array("|b1", []bool{true}, 1),
			"channels_last: true", "[2 1 2] [0 1] [[0 0.2 1 0 1]]",
		},
	} {
		r := read(t, npz(c.x, c.y), c.options)
		equal(t, c.want, r.Shape, r.Classes, r.sorted())
	}
	for want, pair := range map[string][2][]byte{
		"never loaded":                       {npyHeader("|O", "False", 2), y},
		"has 2 rows but y_train.npy has 3":   {x, array("|u1", []byte{0, 0, 0}, 3)},
		"promises 2 rows, and it ends after": {x[:len(x)-1], y},
		"goes on after":                      {append(slices.Clone(x), 0), y},
		"value 2 of row 2 is NaN":            {array("<f8", []float64{0, 0, 0, math.NaN()}, 2, 2), y},
		"row 2 has the label -1":             {x, array("|i1", []int8{1, -1}, 2)},
		"one-hot":                            {x, array("<i8", []int64{0, 1, 1, 0}, 2, 2)},
		"set channels_last":                  {array("|u1", make([]byte, 54), 2, 3, 3, 3), y},
		"must have 1 to 4194304 values":      {npyHeader("<f4", "False", 2, 1<<20, 1<<20), y},
		"which are the limits":               {npyHeader("<f4", "False", 1<<31), npyHeader("<f4", "False", 1<<31)},
	} {
		refused(t, npz(pair[0], pair[1]), "", want)
	}
	refused(t, npz(x, y), "resize: [2, 2]", "resize applies to")
	refused(t, file(t, "a.npz", zipOf("", files{"arr_0.npy": x, "arr_1.npy": y})), "", "must be named x_train")
	unpaired := zipOf("", files{"x_train.npy": x, "y_train.npy": y, "x_val.npy": x})
	refused(t, file(t, "a.npz", unpaired), "", "x_val.npy has no partner")
	both := file(t, "a.npz", zipOf("", files{"x_train.npy": x, "y_train.npy": y, "x_val.npy": x, "y_val.npy": y}))
	equal(t, "2", read(t, both, "").Validation.Rows)
	refused(t, both, "validation: 0.5", "validation rows of its own")
}

func TestPlainText(t *testing.T) {
	r := read(t, file(t, "a.txt", "abc\ndefgh"), "context: 3")
	equal(t, "text 256 [[10 100 101 100 101 102] [97 98 99 98 99 10]]", r.Storage, r.ClassCount(), r.sorted())
	const utf16 = "a\x00b\x00c\x00\r\x00\n\x00d\x00e\x00f\x00"
	sameHash(t, "Windows", r, file(t, "a", zipped([]byte("\xff\xfe"+utf16))), "context: 3")
	unmarked := file(t, "a", utf16)
	refused(t, unmarked, "context: 3", "set charset to utf-16le")
	refused(t, unmarked, `context: 3 format: "text"`, "set charset to utf-16le", "set charset to utf-8")
	sameHash(t, "UTF-16 without a mark", r, unmarked, `context: 3 charset: "utf-16le"`)
	equal(t, "5", read(t, unmarked, `context: 3 format: "text" charset: "utf-8"`).Train.Rows)
	refused(t, file(t, "a.txt", "404: Not Found"), "", `holds only "404: Not Found"`)

	const paragraph = "It was 1 of those days, and yet, somehow, not.\nNobody came.\nWhy, I wondered, was that?\n"
	prose := strings.Repeat(paragraph, 9)
	equal(t, "text [64]", read(t, file(t, "a.txt", prose), "").Storage, read(t, file(t, "a.txt", prose), "").Shape)
	verse := file(t, "a.txt", strings.Repeat("row your boat, gently\n", 9))
	refused(t, verse, "", "set format to table or text")
	equal(t, "[8]", must(InMemory(t.Context(), Config{Spec: from(verse), Context: 8})).Shape)
}

func TestOptionsThatCannotApplyAreNamed(t *testing.T) {
	path := file(t, "f.csv", flowers())
	for _, options := range []string{
		"resize: [2, 2]", "context: 8", "channels: 1", "skip_unreadable: true", `format: "npz"`, `file: "g.csv"`,
		"resize: 8", "resize: [0, 8]", "validation: 1", "validation: nan", "validation: 0.001",
		"context: 0", "channels: 2",
		`checksum: "abc"`, `format: "xml"`, `missing: "zero"`, `label_kind: "x"`, `decimal: "x"`, `delimiter: "ab"`,
		`charset: "x"`, `label: ""`, `ignore: "x"`,
	} {
		name, _, _ := strings.Cut(options, ":")
		refused(t, path, options, name+" ")
	}
	refused(t, idxtest.Noise(t, 5, 5, 4), `label: "y"`, "label does not apply to IDX")
}
