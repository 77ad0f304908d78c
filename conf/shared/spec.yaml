floors: null  # as in {chrf: base, flesch: 70}
template: null  # puts the spec into the prompt, as in "{prompt} Style: {profile}."
profiles: null  # as in {faithful: {chrf: 3, flesch: 1}, simple: {chrf: 1, flesch: 3}}
wording: null  # what {profile} says for each; by default its name
levels: null  # what {<reward>} says; by default [low, medium, high]
