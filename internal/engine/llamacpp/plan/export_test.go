package plan

var IsRecent = isRecent
