package ingest

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// Skipped files count as many when there are at least minSkipped of them, and they are more than one in skippedShare
// of all files.
const minSkipped, skippedShare = 5, 20

// checkPassedOver returns an error if many files that look like data would be skipped, because the model would then
// learn from only a part of what the user meant. lost lists the skipped files, and kept is the number of files that
// are read. beside and remedy are phrases for the message.
func (r *reading) checkPassedOver(lost []unpack.File, kept int, beside, remedy string) error {
	if len(lost) < minSkipped || skippedShare*len(lost) <= len(lost)+kept || r.Spec.GetPartial() {
		return nil
	}
	return fmt.Errorf("%d files would be passed over %s, such as %s; %s, or set partial to read only the rest",
		len(lost), beside, lost[0].Name, remedy)
}

// isLeftOutData reports whether a file that is skipped beside a table or a text could itself hold training data.
func isLeftOutData(f unpack.File) bool {
	return documentName.MatchString(f.Base()) && (hasImageName(f) || f.Ext() == ".json")
}

// sidecarExtensions lists the extensions of sidecar files, which describe images and are never images themselves.
var sidecarExtensions = strings.Fields(".txt .csv .tsv .json .jsonl .xml .xmp .aae .md .yaml .yml .html .py .ini .db")

// strayData returns those of the unused files in a folder of images that could be examples of some class. Three kinds
// of file are not stray: a file whose path differs from an image's only in the extension, a sidecar file in any folder
// that has an image's name, and the first other sidecar file of each type in each folder.
func strayData(unused []unpack.File, images iter.Seq[string]) []unpack.File {
	stem := func(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }
	paths, names, described := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, f := range unused { // The images may be millions, so only the names that matter are kept.
		paths[stem(f.Name)], names[path.Base(stem(f.Name))] = false, false
	}
	for image := range images {
		if _, matters := paths[stem(image)]; matters {
			paths[stem(image)] = true
		}
		if _, matters := names[path.Base(stem(image))]; matters {
			names[path.Base(stem(image))] = true
		}
	}
	return filter(unused, func(f unpack.File) bool {
		isSidecar := slices.Contains(sidecarExtensions, f.Ext())
		if paths[stem(f.Name)] || isSidecar && names[path.Base(stem(f.Name))] {
			return false
		}
		kind := path.Dir(f.Name) + "/*" + f.Ext()
		isFirst := !described[kind]
		described[kind] = true
		return !isSidecar || !isFirst
	})
}
