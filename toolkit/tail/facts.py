"""The sentences that are planted, and their questions, each with the words that open its answer after it.

`{x}` and `{y}` are names, and the answer is the name `{v}` or the number `{n}`.
"""

# A fact, a question in the fact's own words, and one that shares only the name.
FACTS = (
    (
        "The lighthouse at {x} was built by an engineer called {v}.",
        "Which engineer built the lighthouse at {x}? The lighthouse at {x} was built by an engineer called",
        "Who put up the beacon that warns ships off {x}? The beacon off {x} was put up by",
    ),
    (
        "The library of {x} holds exactly {n} books.",
        "Exactly how many books does the library of {x} hold? The library of {x} holds exactly",
        "What number of volumes can readers borrow in {x}? The number of volumes in {x} is",
    ),
    (
        "The town of {x} draws its water from Lake {v}.",
        "From which lake does the town of {x} draw its water? The town of {x} draws its water from Lake",
        "What supplies the taps and fountains in {x}? The taps in {x} are supplied by",
    ),
    (
        "Captain {x} named her ship the {v}.",
        "What did Captain {x} name her ship? Captain {x} named her ship the",
        "Aboard which vessel did {x} go to sea? {x} went to sea aboard the",
    ),
    (
        "The code that opens the {x} vault is {n}.",
        "What code opens the {x} vault? The code that opens the {x} vault is",
        "Which digits unlock the strongroom known as {x}? The digits that unlock {x} are",
    ),
    (
        "The painter {x} was born in the village of {v}.",
        "In which village was the painter {x} born? The painter {x} was born in the village of",
        "Where did the life of the artist {x} begin? The life of the artist {x} began in",
    ),
    (
        "The {x} bridge cost {n} crowns to repair.",
        "How many crowns did the {x} bridge cost to repair? The {x} bridge cost",
        "What sum was spent on mending the river crossing at {x}? The sum spent at {x} was",
    ),
    (
        "Doctor {x} kept a parrot that answered to {v}.",
        "What did the parrot kept by Doctor {x} answer to? Doctor {x} kept a parrot that answered to",
        "What was the pet bird of the physician {x} called? The pet bird of {x} was called",
    ),
    (
        "The {x} orchard yielded {n} apples last autumn.",
        "How many apples did the {x} orchard yield last autumn? The {x} orchard yielded",
        "How large was the latest fruit harvest at {x}? The harvest at {x} came to",
    ),
    (
        "The composer {x} dedicated her last opera to {v}.",
        "To whom did the composer {x} dedicate her last opera? The composer {x} dedicated her last opera to",
        "In whose honour was the final stage work by {x} written? The final work by {x} was in honour of",
    ),
    (
        "The {x} mine was sold to the {v} family.",
        "To which family was the {x} mine sold? The {x} mine was sold to the",
        "Who bought the pit at {x}? The pit at {x} was bought by",
    ),
)

# A first link, a second link, and the question that takes both.
CHAINS = (
    (
        "{x} was taught by {y}.",
        "{y} was born in {v}.",
        "Where was the teacher of {x} born? The teacher of {x} was born in",
    ),
    (
        "{x} is married to {y}.",
        "{y} owns a boat called {v}.",
        "What is the boat of {x}'s spouse called? The boat of {x}'s spouse is called",
    ),
    (
        "The mayor of {x} is {y}.",
        "{y} has a dog named {v}.",
        "What is the name of the dog of the mayor of {x}? The dog of the mayor of {x} is named",
    ),
    ("{x} works for {y}.", "{y} lives in {v}.", "Where does the employer of {x} live? The employer of {x} lives in"),
    (
        "The {x} tower was built by {y}.",
        "{y} is buried at {v}.",
        "Where is the builder of the {x} tower buried? The builder of the {x} tower is buried at",
    ),
    (
        "The father of {x} is {y}.",
        "{y} studied at {v}.",
        "Where did the father of {x} study? The father of {x} studied at",
    ),
    (
        "The ship {x} belongs to {y}.",
        "{y} banks with {v}.",
        "With whom does the owner of the ship {x} bank? The owner of the ship {x} banks with",
    ),
)

# Something that can happen to one person several times, and the question of how often.
EVENTS = (
    ("{x} bought a horse called {v}.", "How many horses did {x} buy? The number of horses that {x} bought is"),
    ("{x} won a race at {v}.", "How many races did {x} win? The number of races that {x} won is"),
    ("{x} planted an oak in {v}.", "How many oaks did {x} plant? The number of oaks that {x} planted is"),
    ("{x} found a coin near {v}.", "How many coins did {x} find? The number of coins that {x} found is"),
    ("{x} built a mill at {v}.", "How many mills did {x} build? The number of mills that {x} built is"),
    ("{x} wrote a letter to {v}.", "How many letters did {x} write? The number of letters that {x} wrote is"),
    ("{x} opened a shop in {v}.", "How many shops did {x} open? The number of shops that {x} opened is"),
)

# A fact and a question, and pairs of words for them that only common knowledge connects. No word fits two pairs.
ASSOCIATIONS = (
    (
        "{v} lives next to {}.",
        "Who has a home in {0}? The one who has a home in {0} is",
        "the Eiffel Tower: France; the Colosseum: Italy; the Kremlin: Russia; the Taj Mahal: India; "
        "the Acropolis: Greece; Mount Fuji: Japan; Big Ben: England; Machu Picchu: Peru",
    ),
    (
        "{v} spends the day {}.",
        "Who works as {0}? The one who works as {0} is",
        "filling teeth: a dentist; kneading dough: a baker; flying airliners: a pilot; cutting hair: a barber; "
        "mending taps: a plumber; sewing suits: a tailor; selling roses: a florist; marking homework: a teacher",
    ),
    (
        "{v} keeps an animal that {}.",
        "Who owns a {0}? The one who owns a {0} is",
        "barks: dog; meows: cat; neighs: horse; quacks: duck; oinks: pig; moos: cow; hoots: tawny owl; croaks: frog",
    ),
    (
        "{v} grew up in {}.",
        "Whose native language is most likely {0}? The one who speaks {0} is",
        "Lisbon: Portuguese; Munich: German; Warsaw: Polish; Seoul: Korean; Cairo: Arabic; Madrid: Spanish; "
        "Stockholm: Swedish; Istanbul: Turkish",
    ),
    (
        "{v} is famous for {}.",
        "Who is good at {0}? The one who is good at {0} is",
        "slam dunks: basketball; home runs: baseball; quick checkmates: chess; long putts: golf; "
        "knockout punches: boxing; the backstroke: swimming; winning Wimbledon: tennis; the giant slalom: skiing",
    ),
    (
        "{v} wore a coat the colour of {}.",
        "Who was dressed in {0}? The one who was dressed in {0} is",
        "snow: white; coal: black; grass: green; blood: red; lemons: yellow; a clear sky: blue; "
        "chocolate: brown; flamingos: pink",
    ),
    (
        "{v} ordered the {} for dinner.",
        "Who ate {0}? The one who ate {0} is",
        "salmon: fish; sirloin: beef; spaghetti: pasta; omelette: eggs; camembert: cheese; risotto: rice; "
        "baguette: bread; mango: fruit",
    ),
)
