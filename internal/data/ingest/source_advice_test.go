package ingest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

// An adviceLog follows the advice in errors, and keeps the errors whose advice it has followed.
type adviceLog struct {
	*testing.T
	followed []followedAdvice
}

// follow checks that an error gives some advice, and that each way of following it has ended without an error.
func (l *adviceLog) follow(refusal error, advice string, followed ...error) {
	l.Helper()
	says(l.T, fmt.Sprint(refusal), advice)
	l.followed = append(l.followed, followedAdvice{fmt.Sprint(refusal), advice})
	for _, err := range followed {
		if err != nil {
			l.Errorf("after following %q: %v", advice, err)
		}
	}
}

func (l *adviceLog) source(path, options string) error {
	_, err := try(l.T, path, options)
	return err
}

func (l *adviceLog) folder(content texts, options string) error {
	return l.source(folderOfTexts(l.T, content), options)
}

func (l *adviceLog) file(content, options string) error {
	return l.source(file(l.T, "data", content), options)
}

func (l *adviceLog) records(name, content, options string) error {
	return ReadRecords(l.Context(), Config{Spec: withOptions(file(l.T, name, content), options)},
		func(dataset.Split, record.Record) error { return nil })
}

func (l *adviceLog) followOnParts() {
	two := texts{"north.csv": tidyTable, "south.csv": tidyTable}
	held := texts{"val.csv": tidyTable, "test.csv": tidyTable}
	named := l.folder(texts{"train.csv": tidyTable, "test.csv": tidyTable}, "")
	l.follow(l.folder(two, ""), "set join if", l.folder(two, "join: true"))
	l.follow(l.folder(two, ""), "set file to the one to read", l.folder(two, `file: "north.csv"`))
	l.follow(l.folder(two, ""), "keep one file each for train", named)
	l.follow(l.folder(held, ""), "set file to the one to read", l.folder(held, `file: "val.csv"`))
	l.follow(l.folder(held, ""), "keep one file each for train", named)

	layout := &read(l.T, file(l.T, "t.csv", tidyTable), "").Layout
	predict := func(path, options string) error {
		c := InputConfig{Path: path, Layout: layout, Spec: withOptions("", options)}
		return Inputs(l.Context(), c, func(Input) error { return nil })
	}
	folder, rows := folderOfTexts(l.T, two), file(l.T, "t.jsonl", tidyRows)
	l.follow(predict(folder, ""), "name one table, or a folder of its parts",
		predict(filepath.Join(folder, "north.csv"), ""),
		predict(folderOfTexts(l.T, texts{"1.csv": tidyTable, "2.csv": tidyTable}), ""))
	l.follow(predict(rows, `delimiter: ";"`), "remove it", predict(rows, ""))
}

func (l *adviceLog) followOnRecords() {
	csv := func(content string) error { return l.records("r.csv", content, "") }
	l.follow(csv("a,b\n5\" disk,1\n"), "put the whole cell in quotes", csv("a,b\n\"5\"\" disk\",1\n"))
	l.follow(l.records("r.jsonl", `{"a": 1, "a": 2}`, ""), "keep one, or rename one",
		l.records("r.jsonl", `{"a": 1}`, ""), l.records("r.jsonl", `{"a": 1, "b": 2}`, ""))
	l.follow(l.records("r.csv", tidyTable, "test: 0.5"), "remove it", csv(tidyTable))
	l.follow(csv("a,a\n1,2\n"), "rename one", csv("a,b\n1,2\n"))
	l.follow(csv("a,b\nx,y,1\n"), "put quotes around a cell", csv("a,b\n\"x,y\",1\n"))
	l.follow(csv("Chats\na,b\n1,2\n"), "set skip_lines", l.records("r.csv", "Chats\na,b\n1,2\n", "skip_lines: 1"))
	l.follow(csv("a\ncaf\xe9\n"), "save the file as UTF-8, or set charset",
		csv("a\ncafé\n"), l.records("r.csv", "a\ncaf\xe9\n", `charset: "windows-1252"`))
	l.follow(l.records("r.tsv", "a\tb\n\"x\t1\ny\"\t2\n", ""),
		"double each quote inside it if the quote is text, or save the rows as JSON Lines",
		l.records("r.tsv", "a\tb\n\"\"\"x\"\t1\n\"y\"\"\"\t2\n", ""),
		l.records("r.jsonl", `{"a": "x\t1\ny", "b": 2}`, ""))
	l.follow(l.records("r.txt", "Once upon a time", ""), "put prose in rows",
		l.records("r.txt", `{"text": "Once upon a time"}`, ""))
	l.follow(l.records("r.jsonl", "\x00{\x00}", ""), "save it as UTF-8", l.records("r.jsonl", "{}", ""))
}

// followOnResemblances stands in for each other program, such as xz, by writing the file that it would write.
func (l *adviceLog) followOnResemblances() {
	inputs := array("<f4", []float32{1, 2, 3, 4}, 2, 2)
	arrays := l.file(string(zipOf("", files{"x_train.npy": inputs, "y_train.npy": array("<i8", []int64{0, 1}, 2)})), "")
	csv, prose := l.file(tidyTable, ""), strings.Repeat("Once upon a time there was a little model.\n", 40)
	rows := [][]any{{"a", "y"}, {1, "p"}, {2, "q"}}
	results := map[string][]error{
		"run git lfs pull": {csv}, "export a table as CSV": {csv}, "unpack it": {csv},
		"save it as .xlsx or CSV, without a password": {csv, l.file(sheetOf(rows...), "")},
		"save its arrays with np.savez":               {arrays},
		"save its text":                               {l.file(prose, "")},
		"save it as Parquet":                          {l.file(parquetOfCells([]string{"a", "y"}, rows[1:]), "")},
	}
	for _, m := range marks {
		content := m.start + "\x00\x01"
		if m.start == "\x1f\x8b" {
			content = string(zipped(zipped([]byte(tidyTable))))
		}
		_, advice, _ := strings.Cut(m.what, "; ")
		if results[advice] == nil {
			l.Errorf("nothing follows the advice %q", advice)
		}
		l.follow(l.file(content, ""), m.what, results[advice]...)
	}
	l.follow(l.file("", ""), "save or download it again", csv)
	l.follow(l.file("<!DOCTYPE html>", ""), "download it again", csv)
	l.follow(l.file(string(inputs), ""), "np.savez(file, x_train=x, y_train=y)", arrays)
	packed := string(zipOf("", files{"t.csv": []byte(tidyTable)}))
	l.follow(l.folder(texts{"train.csv": tidyTable, "test.zip": packed}, ""),
		"an archive; unpack it", l.folder(texts{"train.csv": tidyTable, "test/t.csv": tidyTable}, ""))
	l.follow(l.file(string(dot(1)), ""), "name the folder that holds a folder for each class, or a file of labels",
		l.source(idxtest.Folder(l.T, dots("a/1 b/1")), ""),
		l.source(idxtest.Folder(l.T, dots("x y", "labels.csv", "file,label\nx.png,a\ny.png,b\n")), ""))
	images, labels := fifty()
	l.follow(l.file(string(images), ""), "name the folder that holds train-images",
		l.folder(texts{"train-images": string(images), "train-labels": string(labels)}, ""))
	const lists = "[[1, 0],\n[2, 1]]"
	l.follow(l.source(file(l.T, "t.txt", lists), "context: 4"), "set format to text",
		l.file(lists, `format: "text" context: 4`))
	l.follow(l.file(lists, ""), "read chats with a pretrained model", l.records("data", tidyRows, ""))
	l.follow(l.file(lists, ""), "each row", l.file(tidyRows, ""))
	l.follow(l.file(tidyRows, "context: 4"), "JSON; set format to text, or read chats with a pretrained model",
		l.file(tidyRows, `format: "text" context: 4`), l.records("data", tidyRows, "context: 4"))
	wide := strings.Join(strings.Split(tidyTable, ""), "\x00") + "\x00"
	l.follow(l.file(wide, ""), utf16Remedy, csv, l.file(wide, `charset: "utf-16le"`),
		l.file("\x00"+wide[:len(wide)-1], `charset: "utf-16be"`))
}

func (l *adviceLog) followOnArchives() {
	content := files{"t.csv": []byte(tidyTable)}
	asZip, asTar := string(zipOf("", content)), string(tarOf("", content))
	unpacked := l.folder(texts{"t.csv": tidyTable}, "")
	zipWith := func(h zip.FileHeader) error {
		var out bytes.Buffer
		w := zip.NewWriter(&out)
		must(w.CreateRaw(&h))
		must(0, w.Close())
		return l.file(out.String(), "")
	}
	tarWith := func(headers ...tar.Header) error {
		var out bytes.Buffer
		w := tar.NewWriter(&out)
		for _, h := range headers {
			must(0, w.WriteHeader(&h))
		}
		must(0, w.Close())
		return l.file(out.String(), "")
	}
	link := zip.FileHeader{Name: "t.csv"}
	link.SetMode(os.ModeSymlink)
	l.follow(zipWith(link), "pack the files themselves", l.file(asZip, ""))
	l.follow(zipWith(zip.FileHeader{Name: "t.csv", Flags: 1}), "password; unpack the archive first", unpacked)
	l.follow(zipWith(zip.FileHeader{Name: "t.csv", Method: 12}), "is read; unpack the archive first", unpacked)
	l.follow(zipWith(zip.FileHeader{Name: "t.csv", UncompressedSize64: 1 << 31}), "unpack it first", unpacked)
	l.follow(tarWith(tar.Header{Name: "../t.csv"}), "pack it again from inside its folder", l.file(asTar, ""))
	l.follow(tarWith(tar.Header{Name: "t.csv"}, tar.Header{Name: "t.csv"}), "keep one", l.file(asTar, ""))
	l.follow(tarWith(tar.Header{Name: "t.csv", Typeflag: tar.TypeSymlink, Linkname: "/t.csv"}),
		"pack it with tar --dereference", l.file(asTar, ""))
	sound := zipped([]byte(tidyTable))
	damaged := slices.Clone(sound)
	damaged[len(damaged)-6] ^= 1
	l.follow(l.file(asZip[:40], ""), "cut off or damaged; download it again", l.file(asZip, ""))
	l.follow(l.file(string(sound[:20]), ""), "cut off; download it again", l.file(string(sound), ""))
	l.follow(l.file(string(damaged), ""), "); download it again", l.file(string(sound), ""))

	// Unpacking does not help against a caller's own limit, so it is not advised.
	_, err := Read(l.Context(), Config{Spec: from(file(l.T, "t.zip", asZip)), Put: Discard, MaxBytes: 5})
	if !strings.HasSuffix(fmt.Sprint(err), "the limit for a source") {
		l.Errorf("a source past the caller's limit gives %v", err)
	}
}

func (l *adviceLog) followOnFolders() {
	folder := folderOfTexts(l.T, texts{"train.csv": tidyTable})
	link, target := filepath.Join(folder, "test.csv"), filepath.Join(l.TempDir(), "t.csv")
	must(0, os.Symlink(target, link))
	l.follow(l.source(folder, ""), "mend it or remove it",
		os.WriteFile(target, []byte(tidyTable), 0o600), l.source(folder, ""), os.Remove(link), l.source(folder, ""))
	must(0, os.Symlink(folder, link))
	l.follow(l.source(folder, ""), "remove the link", os.Remove(link), l.source(folder, ""))

	rows, room := file(l.T, "t.jsonl", tidyRows), l.TempDir()
	l.Setenv("TMPDIR", filepath.Join(room, "absent"))
	refusal := l.source(rows, "")
	l.Setenv("TMPDIR", room)
	l.follow(refusal, "set TMPDIR", l.source(rows, ""))
}
