package ingest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
)

// A rowCount counts the rows of an album's files of labels, by what has become of them.
type rowCount struct {
	taken                       [dataset.Test + 1]int32
	isCut                       [dataset.Test + 1]bool
	absent, repeated, converted tally
}

// applyLabelFiles gives each image that a file of labels names its label and its split.
func (r *reading) applyLabelFiles(a *album) error {
	if len(a.labelFiles) == 0 {
		return nil
	}
	// The training files come first, since they decide which column is the label.
	slices.SortStableFunc(a.labelFiles, func(x, y *labelFile) int { return cmp.Compare(x.split, y.split) })
	tests := slices.DeleteFunc(slices.Clone(a.labelFiles), func(l *labelFile) bool { return l.split != dataset.Test })
	var first *labelFile
	for _, l := range a.labelFiles {
		if err := r.settleLabel(l, first, tests); err != nil {
			return err
		} else if first == nil && l.label >= 0 {
			first = l
			r.noteLabelColumn(l.name(), l.cells.Names()[l.label])
		}
	}
	// A list without labels comes last, so that it can assign the split of an image that another file has labelled.
	slices.SortStableFunc(a.labelFiles, func(x, y *labelFile) int { return min(y.label, 0) - min(x.label, 0) })
	count, folders := new(rowCount), slices.Clone(a.entries)
	for _, l := range a.labelFiles {
		if err := l.each(func(row labelRow) error {
			return cmp.Or(r.applyRow(a, folders, l, row, count), r.step("labels read", int64(row.at), 0))
		}); err != nil {
			return err
		}
	}
	for split, isCut := range count.isCut {
		if isCut {
			r.noteCut(dataset.Split(split))
		}
	}
	if count.absent.count > 0 {
		r.note("rows that name an image that the source lacks are left out: %s", &count.absent)
	}
	if count.converted.count > 0 {
		r.note("rows are matched with images that have another extension: %s", &count.converted)
	}
	if count.repeated.count > 0 {
		r.note("rows that repeat an earlier row's image and label are left out: %s", &count.repeated)
	}
	return nil
}

func (r *reading) noteLabelColumn(file, column string) {
	if r.Spec.Label == nil {
		r.note("the images are labelled by the column %q of %s; set label to choose another", column, file)
	}
}

// locateImage returns the images that a row could mean. If several folders have an image of the row's name, those in
// the folder of the row's split are meant, or else those beside the file of labels.
func (a *album) locateImage(folders []albumEntry, l *labelFile, row labelRow) []int {
	images := a.index.find(row.name, l.folder)
	for _, isMeant := range []func(i int) bool{
		func(i int) bool { return folders[i].hasSplit && dataset.Split(folders[i].split) == row.split },
		func(i int) bool { return strings.HasPrefix(a.files[i].Name, l.folder+"/") },
	} {
		if len(images) > 1 && len(images) < mostMatches && slices.ContainsFunc(images, isMeant) {
			images = slices.DeleteFunc(images, func(i int) bool { return !isMeant(i) })
		}
	}
	// A bare name in test.csv never means an image in train/ if there is a folder for test images, and so on.
	isBare := !strings.Contains(row.name, "/")
	if len(images) == 1 && isBare && row.hasSplit && a.folders.splits[row.split].files != nil {
		if e := folders[images[0]]; e.hasSplit && dataset.Split(e.split) != row.split {
			return nil
		}
	}
	return images
}

// applyRow applies one row of a file of labels. folders holds the album's entries as the folders alone made them.
func (r *reading) applyRow(a *album, folders []albumEntry, l *labelFile, row labelRow, count *rowCount) error {
	images := a.locateImage(folders, l, row)
	if len(images) == 1 && !row.hasSplit {
		row.split, row.hasSplit = dataset.Split(folders[images[0]].split), folders[images[0]].hasSplit
	}
	most := r.Spec.GetMaxRows()
	isPastCut := most > 0 && uint32(count.taken[row.split]) >= most && l.label >= 0
	count.isCut[row.split] = count.isCut[row.split] || isPastCut
	switch {
	case len(images) != 1 && isPastCut:
		return nil
	case len(images) == 0 && (r.Spec.Missing != nil || row.split == dataset.Test && row.label == ""):
		count.absent.add(l.place(row))
		return nil
	case len(images) == 0 && a.index.find(row.name, l.folder) != nil:
		return fmt.Errorf("%s names the image %.200q, which is not in %s; write its folder in the cell, "+
			"or set missing to drop to leave out such rows", l.place(row), row.name, a.folders.splits[row.split].path)
	case len(images) == 0:
		return fmt.Errorf("%s names the image %.200q, which the source lacks; "+
			"add it, or set missing to drop to leave out such rows", l.place(row), row.name)
	case len(images) > 1:
		return fmt.Errorf("%s names %q, which could be %s or %s; write the folder and the extension in the cell, "+
			"or move the other images away", l.place(row), row.name, a.files[images[0]].Name, a.files[images[1]].Name)
	}
	e, name := &a.entries[images[0]], a.files[images[0]].Name
	if _, extension := splitExtension(row.name); extension != "" && extension != a.files[images[0]].Ext() {
		count.converted.add(l.place(row))
	}
	isSubmission := submissionName.MatchString(l.file.Base())
	a.listed[folders[images[0]].split] = a.listed[folders[images[0]].split] || l.label >= 0
	switch {
	case e.role == unused && isPastCut:
		e.role = accounted
	case e.role == unused && l.label < 0 && !isSubmission && e.label != "" && !isContainer(e.label):
		e.split = uint8(row.split) // The list gives the image its split, and its folder gives it its class.
	case e.role == unused && l.label < 0 && row.split == dataset.Test:
		e.role = unlabelled
	case e.role == unused && l.label >= 0:
		e.role, e.label, e.order = byRow, row.label, count.taken[row.split]
		e.split, e.hasSplit = uint8(row.split), row.hasSplit
		count.taken[row.split]++
	case e.role != byRow || isSubmission:
	case l.label >= 0 && row.label != e.label:
		return fmt.Errorf("%s labels %s as %.40q, and an earlier row labels it as %.40q; an image takes one label, "+
			"so remove a row, or set label_file to the one file to read", l.place(row), name, row.label, e.label)
	case row.hasSplit && e.hasSplit && row.split != dataset.Split(e.split) && l.label >= 0:
		return fmt.Errorf("%s puts %s in the %s split, and an earlier row puts it in the %s split; "+
			"remove a row, or set label_file to the one file to read",
			l.place(row), name, row.split, dataset.Split(e.split))
	case row.hasSplit && row.split != dataset.Split(e.split):
		e.split, e.hasSplit = uint8(row.split), true
	case l.label >= 0:
		count.repeated.add(l.place(row))
	}
	return nil
}
