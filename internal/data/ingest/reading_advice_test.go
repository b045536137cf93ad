package ingest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/idxtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (l *adviceLog) followOnOptions() {
	sites := dots("", "t.csv", "site,x,y\n"+partyRows(0, 20, "a,")+partyRows(1, 20, "b,"))
	const bySite = `slots_by: "site" `
	apart := merged(removing("t.csv"),
		dots("", "a.csv", "x,y\n"+partyRows(0, 20, ""), "b.csv", "x,y\n"+partyRows(1, 20, "")))
	l.followAll([]refusal{
		{sites, "max_rows: 0", []remedy{{"remove it", "", nil}}},
		{sites, `label: ""`, []remedy{{"name a column", `label: "y"`, nil}, {"remove it", "", nil}}},
		{sites, `slots_by: ""`, []remedy{
			{"set it to file", `slots_by: "file"`, apart}, {"to a column", bySite, nil}, {"remove it", "", nil},
		}},
		{sites, `slots_by: "file"`, []remedy{
			{"give a folder with a file for each party", `slots_by: "file"`, apart}, {"name the column", bySite, nil},
		}},
		{sites, bySite + "test: 39", []remedy{
			{"give it more rows", bySite + "test: 39",
				dots("", "t.csv", "site,x,y\n"+partyRows(0, 50, "a,")+partyRows(1, 50, "b,"))},
			{"hold out fewer", bySite + "test: 4", nil},
		}},
	})
}

func (l *adviceLog) followOnLayouts() {
	csv, nested := l.file(tidyTable, ""), files{"t.csv": []byte(tidyTable)}
	for range maxNesting + 1 {
		nested = files{"t.zip": zipOf("", nested)}
	}
	l.follow(l.file(string(nested["t.zip"]), ""), "unpack it", csv)
	l.follow(l.file(string(zipOf("", dots("", "content.xml", "<a/>"))), ""), "save it as CSV", csv)
	l.follow(l.file(string(tarOf("", dots("caf\xe9/1 tea/1"))), ""), "rename its folder",
		l.file(string(tarOf("", dots("café/1 tea/1"))), ""))

	others := texts{"t.csv": tidyTable}
	for name := range strings.FieldsSeq(numberedNames("%d.png.json", 6)) {
		others[name] = tidyRows
	}
	l.follow(l.folder(others, ""), "set file to the one to read", l.folder(others, `file: "t.csv"`))

	folder := idxtest.Folder(l.T, dots("train/1 train/2 train/3", "train.csv", "id,label\n1,a\n2,b\n3,a\n"))
	alone := filepath.Join(folder, "train.csv")
	pinned := &assayv1.JobSpec{Dataset: from(folder)}
	pinned.Dataset.Hash = new(read(l.T, folder, "").Hash().String())
	_, err := jobspec.Pin(pinned, read(l.T, folder, "").Manifest)
	l.follow(l.source(folder, `checksum: "`+strings.Repeat("0", 64)+`"`), "use hash to pin the content", err)
	if _, err := jobspec.Pin(pinned, read(l.T, alone, `format: "table"`).Manifest); err == nil {
		l.Error("hash does not pin the content")
	}
	l.follow(l.source(alone, ""), "give the file's folder as the source", l.source(folder, ""))
	l.follow(l.source(alone, ""), "set format to table", l.source(alone, `format: "table"`))
	l.follow(l.source(folder, `file: "train.csv"`), "remove file and set label_file to train.csv",
		l.source(folder, `label_file: "train.csv"`))
}

// followOnChangingFiles changes a source after it has been opened, and before its rows are read.
func (l *adviceLog) followOnChangingFiles() {
	readRows := func(s *source) error { return s.splits[dataset.Train].each(func([]byte) error { return nil }) }
	images, labels := fifty()
	folder := idxtest.Folder(l.T, files{"train-images": images, "train-labels": labels})
	r := newReading(l.Context(), Config{Spec: from(folder), Put: Discard})
	defer r.files.Close()
	opened := must(r.openIDX(must(r.list())))
	must(0, os.WriteFile(filepath.Join(folder, "train-images"), idxtest.Encode(make([]byte, 50), 50, 1, 1), 0o600))
	l.follow(readRows(opened), "try again", l.source(folder, ""))

	// This set stands in for a Parquet file of images, which is read afresh in each pass and so can gain a row.
	set, count := imageSet{classes: []string{"a", "b"}}, 2
	set.splits[dataset.Train] = func(visit func(example) error) (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = visit(example{file: r.files.Bytes("1.png", dot(1))})
		}
		return err
	}
	opened = must(r.readImages(set))
	count++
	l.follow(readRows(opened), "1.png changed while it was being read; try again", readRows(must(r.readImages(set))))
}

func (l *adviceLog) followOnUsingAModel() {
	ofImages := &read(l.T, idxtest.Folder(l.T, dots("a/1 b/1")), "").Layout
	predict := func(content files, name string) error {
		_, _, err := inputsOf(l.T, filepath.Join(idxtest.Folder(l.T, content), name), ofImages)
		return err
	}
	named := func(images, rows string) error { return predict(dots(images, "rows.csv", "id\n"+rows), "rows.csv") }
	l.follow(named("1 2", "1\n2\n3\n"), "add it, or remove the row",
		named("1 2 3", "1\n2\n3\n"), named("1 2", "1\n2\n"))
	l.follow(named("p/1 p/2 q/1 q/2", "1\n2\n"), "write the folder and the extension",
		named("p/1 p/2 q/1 q/2", "p/1.png\nq/2.png\n"))
	rows := file(l.T, "t.csv", tidyTable)
	ofTable := &read(l.T, rows, "").Layout
	score := func(options string) error {
		_, err := ReadLabelled(l.Context(), Config{Spec: withOptions(rows, options), Put: Discard}, ofTable, nil)
		return err
	}
	l.follow(score("test: 0.5"), "remove them", score(""))
	l.follow(score(`categorical: "a"`), "remove it", score(""))
	type one struct{ Left []byte }
	type two struct{ Left, Right []byte }
	l.follow(predict(files{"a.parquet": shardOf("", two{dot(1), dot(2)})}, ""), "save it with only the column",
		predict(files{"a.parquet": shardOf("", one{dot(1)})}, ""))
}

func (l *adviceLog) followOnDownloads() {
	l.Setenv("XDG_CACHE_HOME", l.TempDir())
	l.Setenv("HOME", l.TempDir())
	var isMended atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		switch {
		case r.URL.Path == "/private.csv":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/mistyped.csv":
			http.NotFound(w, r)
		case isMended.Load():
			if r.URL.Path == "/half.csv" && r.Header.Get("Range") != "bytes=5-" {
				l.Errorf("the download does not go on from byte 5: %v", r.Header)
			}
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(tidyTable))
		case r.URL.Path == "/half.csv" && r.Header.Get("Range") == "":
			w.Header().Set("Content-Length", fmt.Sprint(len(tidyTable)))
			_, _ = w.Write([]byte(tidyTable[:5]))
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	get := func(name string) error { return l.source(server.URL+"/"+name+".csv", "") }
	half, busy, byHand := get("half"), get("busy"), l.file(tidyTable, "")
	isMended.Store(true)
	l.follow(half, "run the command again to go on from byte 5", get("half"))
	l.follow(busy, "try again, or download the file yourself", get("busy"), byHand)
	l.follow(get("mistyped"), "check the address", get("right"))
	l.follow(get("private"), "download the file yourself", byHand)
	l.follow(l.source(strings.Replace(server.URL, "http", "ftp", 1), ""),
		"fetch it yourself, and give its path", byHand)
}
