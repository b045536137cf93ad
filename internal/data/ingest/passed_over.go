package ingest

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// Files that are passed over are many when they are at least fewestMany, and over one in mostShare of all.
const fewestMany, mostShare = 5, 20

// checkPassedOver refuses a source of which many files look like data and are not read, since the model would learn
// from only a part of what the user meant. kept is the number of files that are read.
func (r *reading) checkPassedOver(lost []unpack.File, kept int, beside, remedy string) error {
	if len(lost) < fewestMany || mostShare*len(lost) <= len(lost)+kept || r.Spec.GetPartial() {
		return nil
	}
	return fmt.Errorf("%d files would be passed over %s, such as %s; %s, or set partial to read only the rest",
		len(lost), beside, lost[0].Name, remedy)
}

// isLeftOutData reports whether a file that is passed over beside a table or a text could itself be rows.
func isLeftOutData(f unpack.File) bool {
	return documentName.MatchString(f.Base()) && (hasImageName(f) || f.Ext() == ".json")
}

// remarkExtensions are those of files that describe images, and are never images themselves.
var remarkExtensions = strings.Fields(".txt .csv .tsv .json .xml .xmp .aae .md .yaml .yml .html .py .ini .db")

// strayData returns the files of a folder of images that could be images of some class, and that the survey has not
// met. A file that has an image's path but for the extension belongs to that image, as does a remark of its name in any
// folder. A folder may also have one remark of each kind about itself.
func strayData(files []unpack.File, survey *imageSurvey) []unpack.File {
	stem := func(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }
	paths, names, described := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, examples := range survey.examples {
		for _, e := range examples {
			paths[stem(e.file.Name)], names[path.Base(stem(e.file.Name))] = true, true
		}
	}
	for _, f := range survey.unreadable {
		paths[stem(f.Name)] = true
	}
	return filter(files, func(f unpack.File) bool {
		isRemark := slices.Contains(remarkExtensions, f.Ext())
		if paths[stem(f.Name)] || isRemark && names[path.Base(stem(f.Name))] {
			return false
		}
		kind := path.Dir(f.Name) + "/*" + f.Ext()
		isFirst := !described[kind]
		described[kind] = true
		return !isRemark || !isFirst
	})
}
