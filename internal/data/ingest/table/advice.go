package table

import (
	"fmt"
	"strings"
)

// An advice tells the user how to get past an error. All of this package's advice is in this file. A test in package
// ingest reads the file, and fails unless it has a case that provokes each piece of advice and then follows it.
type advice string

// This advice is about one column.
const (
	ignoreColumn      advice = "list the column under ignore"
	ignoreIDs         advice = "list the column under ignore if it only numbers the rows"
	categoricalColumn advice = "list the column under categorical if its values are names"
	numericColumn     advice = "list the column under numeric if its values are amounts"
	numericWithGaps   advice = "list the column under numeric and set missing if its text stands for no value"
	plainNumbers      advice = "save the column without symbols and with any minus in front"
	oneDecimalMark    advice = "write the numbers with one decimal mark"
	setDecimal        advice = "set decimal to point or comma"
	mergeSpellings    advice = "set spellings to merge if they mean the same"
	keepSpellings     advice = "set spellings to keep if they differ"
	renameColumn      advice = "rename one"
	shortenName       advice = "shorten the name"
	nameAColumn       advice = "name one of those"
	listOnce          advice = "keep it under only one of them"
	ignoreLess        advice = "take the label and an input off that list"
)

// This advice is about cells and rows.
const (
	mendCell       advice = "mend the cell"
	dropOrFill     advice = "set missing to drop or fill"
	dropUnlabelled advice = "set missing to drop, which leaves out such rows"
	fillInstead    advice = "set missing to fill"
	removeSummary  advice = "remove the row"
	removeUnits    advice = "remove the row if it holds units or a second header"
	mendLine       advice = "mend the line, with quotes around any cell that holds the delimiter"
	giveAParty     advice = "give every row its party"
	closeQuote     advice = "close the quote"
	quotesAreText  advice = "set quotes to false if quotes are part of the text"
	quotesEnclose  advice = "set quotes to true if the cell has several lines"
	closeRow       advice = "look for a quote or a bracket that is never closed"
	objectRows     advice = "write each row as an object, as pandas does with to_json(orient='records')"
	nullForNaN     advice = "write null in place of NaN and Infinity"
)

// This advice is about the label.
const (
	chooseLabel     advice = "set label to one of"
	otherLabel      advice = "set label to choose another column"
	labelIsClasses  advice = "set label_kind to classes if that is meant"
	chooseLabelKind advice = "set label_kind to classes or real"
	labelIsReal     advice = "set label_kind to real if the values are amounts"
	otherLabelKind  advice = "set label_kind if its whole numbers mean otherwise"
	oneLabel        advice = "name one label"
	emptyAndDrop    advice = "empty those cells and set missing to drop"
	spellAsTraining advice = "spell them as training does"
	allowUnseen     advice = "set unseen_classes if they are other classes, which the model will always get wrong"
	subtractOffset  advice = "subtract the lowest value from it"
)

// This advice is about a whole file.
const (
	setDelimiter   advice = "set delimiter if the cells were not told apart"
	formatIsText   advice = "set format to text if the file is not a table"
	setHeader      advice = "set header to true or false"
	rowNamesHeader advice = "set header to true if it names them"
	skipTitle      advice = "set skip_lines to pass over a title"
	skipToHeader   advice = "set skip_lines if the header is further down"
	nameEvery      advice = "give every column a name"
	setCharset     advice = "set charset, to windows-1252 for a Western spreadsheet"
	saveAsUTF8     advice = "save the file as UTF-8"
	saveAgain      advice = "save or download it again"
	saveAsCSV      advice = "save the sheet as CSV"
	smallerPages   advice = "save it with smaller row groups"
	chooseSheet    advice = "set sheet to one of"
	readOneFile    advice = "set file to read only one of them"
	emptyTheCells  advice = "empty those cells if it means that there is no value"
)

// This advice is about the rows that a trained model is run on.
const (
	addHeader       advice = "add a header, so that the columns can be matched by name"
	giveAValue      advice = "give the cell a value that the model knows"
	trainWithFill   advice = "train with missing set to fill"
	spellAsModel    advice = "spell it as training did"
	leaveOutClass   advice = "leave out its rows"
	addColumn       advice = "add that column"
	sameListLengths advice = "give it lists as long as those in training"
)

// advise appends one or more alternative pieces of advice to an error.
func advise(err error, alternatives ...advice) error {
	texts := make([]string, len(alternatives))
	for i, a := range alternatives {
		texts[i] = string(a)
	}
	return fmt.Errorf("%w; %s", err, strings.Join(texts, ", or "))
}

// among completes a piece of advice that ends in "one of".
func (a advice) among(choices []string) advice { return a + " " + advice(List(choices)) }
