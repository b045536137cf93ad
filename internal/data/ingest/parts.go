package ingest

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// bySplit assigns files to the training, validation and test splits by the words in their paths. A single file is
// always the training split, whatever its name. A split may have several files if they are parts of one whole.
func (r *reading) bySplit(files []unpack.File) (splits [dataset.Test + 1][]unpack.File, err error) {
	for _, f := range files {
		split := dataset.Train
		if len(files) > 1 {
			split, _ = splitOfPath(withoutPartitions(f.Name))
		}
		splits[split] = append(splits[split], f)
	}
	const remedy = "set file to the one to read, " +
		"or keep one file each for train, val and test, with that word in its name"
	if len(splits[dataset.Train]) == 0 {
		return splits, fmt.Errorf("the source holds %s; %s", listFiles(files), remedy)
	}
	join := r.Spec.GetJoin() || r.Spec.Join == nil && r.Spec.GetSlotsBy() == table.ByFile
	for _, group := range splits {
		if len(group) > 1 && !join && (r.Spec.Join != nil || !areParts(group)) {
			return splits, fmt.Errorf("the source holds %s; set join if %s are parts of one whole, %s",
				listFiles(files), listFiles(group), remedy)
		}
	}
	return splits, nil
}

// withoutPartitions removes from a path the folders that give a column's value, so that site=dev names no split.
func withoutPartitions(name string) string {
	dir, base := path.Split(name)
	folders := slices.DeleteFunc(strings.Split(dir, "/"), func(folder string) bool {
		column, value, isPartition := strings.Cut(folder, "=")
		return isPartition && !table.NamesSplit(column, value)
	})
	return strings.Join(folders, "/") + base
}

var (
	// partName matches the name that Spark, Arrow or Hugging Face gives to a part of a large table.
	partName = regexp.MustCompile(`\d+-of-\d+|^part[-.]\d+|^[0-9a-f]{32}(-\d+)?\.parquet$`)
	// serial matches what tells the parts of a series apart: a number, a month, or the value in a folder like site=a.
	serial = regexp.MustCompile(`=[^/]*/|\d+|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|` +
		`sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?`)
	// version matches a number that marks a version or a copy of a file, and not a part.
	version = regexp.MustCompile(`(^|[^a-z])(v|ver|version|rev|copy|final|backup)[-_ .]?\d|\(\d+\)`)
)

// areParts reports whether the names of several files show that the files are parts of one whole. They are if a
// program has named them as parts, or if they differ only in numbers, months and the values of partition folders.
func areParts(files []unpack.File) bool {
	isWhole := func(f unpack.File) bool { return !partName.MatchString(f.Base()) }
	if !slices.ContainsFunc(files, isWhole) {
		return true
	}
	pattern := func(f unpack.File) string {
		name := strings.TrimSuffix(strings.ToLower(f.Name), ".gz")
		return serial.ReplaceAllString(name, "#") + strings.Join(version.FindAllString(name, -1), "")
	}
	first, names := pattern(files[0]), map[string]bool{}
	for _, f := range files {
		name := strings.TrimSuffix(f.Name, ".gz")
		if pattern(f) != first || names[name] { // A file beside its gzipped copy is not two parts.
			return false
		}
		names[name] = true
	}
	return true
}

// noteParts tells the user which files are joined into one split.
func (r *reading) noteParts(splits [dataset.Test + 1][]unpack.File) {
	for split, files := range splits {
		if len(files) > 1 {
			r.note("%d files are joined into the %s split, in the order of their names: %s",
				len(files), dataset.Split(split), listFiles(files))
		}
	}
}

// noteUnread names the files of a source that are not among those that are read, such as a sample submission.
func (r *reading) noteUnread(all, read []unpack.File) {
	isRead := make(map[string]bool, len(read))
	for _, f := range read {
		isRead[f.Name] = true
	}
	if unread := filter(all, func(f unpack.File) bool { return !isRead[f.Name] }); len(unread) > 0 {
		r.note("these files only accompany the data, by their names, and are left out: %s", listFiles(unread))
	}
}
