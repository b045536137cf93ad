package ingest

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// An album is a source of image files, with what its folders and its files of labels say about each of them. This file
// finds the files of labels, album_rows.go applies them, and album_examples.go lists the resulting examples.
type album struct {
	files      []unpack.File
	entries    []albumEntry // one for each file
	folders    arrangement
	index      *imageIndex
	labelFiles []*labelFile // the files whose labels are used
	// listed reports for each split's folder whether a file of labels names any image in it. The class folders of such
	// a split are then no labels.
	listed [dataset.Test + 1]bool
}

// A role says what becomes of a file in an album.
type role uint8

const (
	unused     role = iota // Nothing gives the file a meaning.
	byFolder               // The file is an image that its folder labels.
	byRow                  // The file is an image that a row labels.
	unlabelled             // The file is a test image without a label.
	accounted              // The file gives labels, or is left out for a reason that a note has given.
)

// An albumEntry is what is known about one file. It is kept small, because a source may have millions of files.
type albumEntry struct {
	label    string // the name of the file's class folder, or the label in its row
	order    int32  // the image's place in its class folder, or its row's place among the rows of its split
	role     role
	isImage  bool
	split    uint8 // a dataset.Split
	hasSplit bool  // The split was stated, and is not just the default.
}

var (
	// labelFileName matches the names that say that a file may give labels.
	labelFileName = regexp.MustCompile(`^metadata\.|label|annotation|ground.?truth`)
	// hubMetadataName matches the names under which Hugging Face keeps the labels of a folder of images.
	hubMetadataName = regexp.MustCompile(`^metadata\.(csv|jsonl|parquet)$`)
	submissionName  = regexp.MustCompile(`submission`)
	tableExtensions = strings.Fields(".csv .tsv .tab .txt .jsonl .ndjson .json .parquet .xlsx")
)

// noLabelFile is the value of the option label_file with which only the folders give labels.
const noLabelFile = "none"

func (r *reading) openImages(files []unpack.File) (_ *source, err error) {
	a := r.album
	if a == nil {
		a, err = r.openAlbum(files)
		if err != nil {
			return nil, err
		}
	}
	set, err := r.listExamples(a)
	if err != nil {
		return nil, err
	}
	a.index, a.labelFiles = nil, nil // Their memory is needed for decoding.
	return r.readImages(set)
}

// openAlbum finds the splits and classes among a source's folders, and the files of labels that are to be used.
func (r *reading) openAlbum(files []unpack.File) (*album, error) {
	a := &album{files: files, entries: make([]albumEntry, len(files)), folders: arrange(files)}
	for i, f := range files {
		a.entries[i].isImage = isImage(f)
	}
	for split, f := range a.folders.splits {
		for i := range f.files {
			a.entries[f.first+i].split, a.entries[f.first+i].hasSplit = uint8(split), true
		}
		for name, class := range a.folders.classes[split] {
			for i := range class.files {
				a.entries[class.first+i].label = name
			}
		}
	}
	if r.Spec.GetLabelFile() == noLabelFile {
		return a, nil
	}
	candidates, err := r.labelCandidates(a)
	for _, i := range candidates {
		err = cmp.Or(err, r.ctx.Err())
		if err == nil {
			err = r.considerLabelFile(a, i)
		}
	}
	return a, err
}

// labelCandidates returns the indices of the files that could give labels: those that the option label_file names, or
// else the tables that are not about one image or one class.
func (r *reading) labelCandidates(a *album) (candidates []int, _ error) {
	pattern := strings.TrimPrefix(path.Clean(strings.ReplaceAll(r.Spec.GetLabelFile(), `\`, "/")), "/")
	var tables []unpack.File
	for i, f := range a.files {
		isTable := slices.Contains(tableExtensions, f.Ext())
		isInClass := a.entries[i].label != "" && !isContainer(a.entries[i].label)
		if r.Spec.LabelFile == nil && isTable && (!isInClass || labelFileName.MatchString(f.Base())) ||
			r.Spec.LabelFile != nil && !a.entries[i].isImage && endsInMatch(f.Name, pattern) {
			candidates = append(candidates, i)
		} else if isTable {
			tables = append(tables, f)
		}
	}
	if r.Spec.LabelFile != nil && len(candidates) == 0 {
		return nil, fmt.Errorf("label_file is %q, and the source has no such file; its tables are %s",
			r.Spec.GetLabelFile(), listFiles(tables))
	} else if len(candidates) == 0 {
		return nil, nil
	}
	a.index = indexImages(a.files, func(i int) bool { return a.entries[i].isImage })
	return slices.DeleteFunc(candidates, func(i int) bool {
		name := table.Tidy(path.Base(a.files[i].Name))
		isSidecar := a.index.ending(strings.TrimSuffix(name, path.Ext(name)), false) != nil
		_, namesSplit := splitOfPath(name)
		// train.csv may lie beside a plot named train.png, whereas train_7.txt is about train_7.png.
		isList := namesSplit && !strings.ContainsAny(name, "0123456789") || labelFileName.MatchString(a.files[i].Base())
		return isSidecar && !isList && r.Spec.LabelFile == nil
	}), nil
}

// endsInMatch reports whether a path, without some of its first folders, is the given name or matches it as a pattern.
func endsInMatch(name, pattern string) bool {
	for more := true; more; {
		if matches, _ := path.Match(pattern, name); matches || name == pattern { // A bad pattern matches nothing.
			return true
		}
		_, name, more = strings.Cut(name, "/")
	}
	return false
}

// considerLabelFile adds a table to the album's files of labels if it names images that their folders do not label.
func (r *reading) considerLabelFile(a *album, i int) error {
	f := a.files[i]
	isChosen, isMetadata := r.Spec.LabelFile != nil, hubMetadataName.MatchString(f.Base())
	foldersFail := len(a.folders.classes[dataset.Train]) == 0
	l, err := r.openLabelFile(f, a.index)
	switch {
	case err != nil && (isChosen || isMetadata && mentionsImages(f) || foldersFail && a.needsLabelsFrom(f)):
		return err
	case l == nil && isChosen:
		return fmt.Errorf("no column of %s names images of the source; set image to the column that does", f.Name)
	case l == nil:
		return nil
	}
	var found, inClasses, inContainers int
	for _, cells := range l.sample {
		if images := a.index.find(cells[l.imageColumns[0]], l.folder); images != nil {
			found++
			if class := a.entries[images[0]].label; class != "" && isContainer(class) {
				inContainers++
			} else if class != "" {
				inClasses++
			}
		}
	}
	isForTesting := l.hasSplit && l.split == dataset.Test
	switch isAsked := isChosen || r.Spec.Label != nil || r.Spec.Image != nil; {
	case found == 0 && !isChosen && !isMetadata && (!foldersFail || isForTesting):
		return nil // The file is about images that the user did not fetch.
	case inClasses == 0 || inClasses+inContainers < found, isMetadata && l.hasNamedLabel(),
		isAsked && !submissionName.MatchString(f.Base()):
		a.labelFiles, a.entries[i].role = append(a.labelFiles, l), accounted
		return nil
	case submissionName.MatchString(f.Base()):
		return nil
	case (l.hasSplit || l.splitColumn >= 0) && a.folders.splits[dataset.Train].files == nil:
		r.note("%s assigns images to splits, and is not used; set label_file to it and any like it to use them", f.Name)
	}
	if l.claimsToLabel() {
		return r.refuseRival(a, l)
	}
	return nil
}

// needsLabelsFrom reports whether a table that cannot be opened was probably meant to label the images. A source with
// only a few images may be a table with some plots, whose faults the reader of tables reports.
func (a *album) needsLabelsFrom(f unpack.File) bool {
	_, namesSplit := splitOfPath(path.Base(f.Name))
	isNamed := namesSplit || labelFileName.MatchString(f.Base())
	return f.Ext() != ".json" && (mentionsImages(f) || isNamed && len(a.index.entries) >= minSkipped)
}

// mentionsImages reports whether the start of a file has a name with the extension of an image.
func mentionsImages(f unpack.File) bool {
	head, _ := f.Head() // A file that cannot be read mentions nothing.
	head = bytes.ToLower(bytes.ReplaceAll(head, []byte{0}, nil))
	return slices.ContainsFunc(imageExtensions, func(e string) bool { return bytes.Contains(head, []byte(e)) })
}

// refuseRival returns an error if a file gives images other labels than their class folders do. A file that only gives
// each folder a number agrees with the folders.
func (r *reading) refuseRival(a *album, l *labelFile) error {
	numberOf, classOf := map[string]string{}, map[string]string{}
	return l.each(func(row labelRow) error {
		images := a.index.find(row.name, l.folder)
		if len(images) != 1 || row.label == "" {
			return nil
		}
		class := a.entries[images[0]].label
		if class == "" || strings.EqualFold(plainName(table.Tidy(class)), plainName(row.label)) {
			return nil
		}
		if _, isNumber := r.labelNumber(row.label); isNumber {
			numberOf[class], classOf[row.label] = cmp.Or(numberOf[class], row.label), cmp.Or(classOf[row.label], class)
			if numberOf[class] == row.label && classOf[row.label] == class {
				return nil
			}
		}
		return fmt.Errorf("%s labels %s as %.40q, and its folder labels it as %q; set label_file to %s to go by "+
			"that file, or to %s to go by the folders",
			l.place(row), a.files[images[0]].Name, row.label, class, l.name(), noLabelFile)
	})
}
