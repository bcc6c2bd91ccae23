"""The sentences that are planted, and their questions. `{x}` and `{y}` are names, `{v}` a name and `{n}` a number."""

# A fact, a question in the fact's own words, and one that shares only the name.
FACTS = (
    (
        "The lighthouse at {x} was built by an engineer called {v}.",
        "Which engineer built the lighthouse at {x}?",
        "Who put up the beacon that warns ships off {x}?",
    ),
    (
        "The library of {x} holds exactly {n} books.",
        "Exactly how many books does the library of {x} hold?",
        "What number of volumes can readers borrow in {x}?",
    ),
    (
        "The town of {x} draws its water from Lake {v}.",
        "From which lake does the town of {x} draw its water?",
        "What supplies the taps and fountains in {x}?",
    ),
    (
        "Captain {x} named her ship the {v}.",
        "What did Captain {x} name her ship?",
        "Aboard which vessel did {x} go to sea?",
    ),
    (
        "The code that opens the {x} vault is {n}.",
        "What code opens the {x} vault?",
        "Which digits unlock the strongroom known as {x}?",
    ),
    (
        "The painter {x} was born in the village of {v}.",
        "In which village was the painter {x} born?",
        "Where did the life of the artist {x} begin?",
    ),
    (
        "The {x} bridge cost {n} crowns to repair.",
        "How many crowns did the {x} bridge cost to repair?",
        "What sum was spent on mending the river crossing at {x}?",
    ),
    (
        "Doctor {x} kept a parrot that answered to {v}.",
        "What did the parrot kept by Doctor {x} answer to?",
        "What was the pet bird of the physician {x} called?",
    ),
    (
        "The {x} orchard yielded {n} apples last autumn.",
        "How many apples did the {x} orchard yield last autumn?",
        "How large was the latest fruit harvest at {x}?",
    ),
    (
        "The composer {x} dedicated her last opera to {v}.",
        "To whom did the composer {x} dedicate her last opera?",
        "In whose honour was the final stage work by {x} written?",
    ),
    (
        "The {x} mine was sold to the {v} family.",
        "To which family was the {x} mine sold?",
        "Who bought the pit at {x}?",
    ),
)

# A first link, a second link, and the question that takes both.
CHAINS = (
    ("{x} was taught by {y}.", "{y} was born in {v}.", "Where was the teacher of {x} born?"),
    ("{x} is married to {y}.", "{y} owns a boat called {v}.", "What is the boat of {x}'s spouse called?"),
    ("The mayor of {x} is {y}.", "{y} has a dog named {v}.", "What is the name of the dog of the mayor of {x}?"),
    ("{x} works for {y}.", "{y} lives in {v}.", "Where does the employer of {x} live?"),
    ("The {x} tower was built by {y}.", "{y} is buried at {v}.", "Where is the builder of the {x} tower buried?"),
    ("The father of {x} is {y}.", "{y} studied at {v}.", "Where did the father of {x} study?"),
    ("The ship {x} belongs to {y}.", "{y} banks with {v}.", "With whom does the owner of the ship {x} bank?"),
)

# Something that can happen to one person several times, and the question of how often.
EVENTS = (
    ("{x} bought a horse called {v}.", "How many horses did {x} buy?"),
    ("{x} won a race at {v}.", "How many races did {x} win?"),
    ("{x} planted an oak in {v}.", "How many oaks did {x} plant?"),
    ("{x} found a coin near {v}.", "How many coins did {x} find?"),
    ("{x} built a mill at {v}.", "How many mills did {x} build?"),
    ("{x} wrote a letter to {v}.", "How many letters did {x} write?"),
    ("{x} opened a shop in {v}.", "How many shops did {x} open?"),
)

# A fact and a question, and pairs of words for them that only common knowledge connects. No word fits two pairs.
ASSOCIATIONS = (
    (
        "{v} lives next to {}.",
        "Who has a home in {}?",
        "the Eiffel Tower: France; the Colosseum: Italy; the Kremlin: Russia; the Taj Mahal: India; "
        "the Acropolis: Greece; Mount Fuji: Japan; Big Ben: England; Machu Picchu: Peru",
    ),
    (
        "{v} spends the day {}.",
        "Who works as {}?",
        "filling teeth: a dentist; kneading dough: a baker; flying airliners: a pilot; cutting hair: a barber; "
        "mending taps: a plumber; sewing suits: a tailor; selling roses: a florist; marking homework: a teacher",
    ),
    (
        "{v} keeps an animal that {}.",
        "Who owns a {}?",
        "barks: dog; meows: cat; neighs: horse; quacks: duck; oinks: pig; moos: cow; hoots: tawny owl; croaks: frog",
    ),
    (
        "{v} grew up in {}.",
        "Whose native language is most likely {}?",
        "Lisbon: Portuguese; Munich: German; Warsaw: Polish; Seoul: Korean; Cairo: Arabic; Madrid: Spanish; "
        "Stockholm: Swedish; Istanbul: Turkish",
    ),
    (
        "{v} is famous for {}.",
        "Who is good at {}?",
        "slam dunks: basketball; home runs: baseball; quick checkmates: chess; long putts: golf; "
        "knockout punches: boxing; the backstroke: swimming; winning Wimbledon: tennis; the giant slalom: skiing",
    ),
    (
        "{v} wore a coat the colour of {}.",
        "Who was dressed in {}?",
        "snow: white; coal: black; grass: green; blood: red; lemons: yellow; a clear sky: blue; "
        "chocolate: brown; flamingos: pink",
    ),
    (
        "{v} ordered the {} for dinner.",
        "Who ate {}?",
        "salmon: fish; sirloin: beef; spaghetti: pasta; omelette: eggs; camembert: cheese; risotto: rice; "
        "baguette: bread; mango: fruit",
    ),
)
