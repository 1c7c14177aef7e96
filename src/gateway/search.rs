//! Finding tools by what they do: BM25 over their names, descriptions and parameters.

use bm25::{Document, SearchEngine, SearchEngineBuilder, Tokenizer};
use rust_stemmers::{Algorithm, Stemmer};

use super::{Entry, Index};
use crate::mcp::message::Fields;
use crate::mcp::peer::Kind;
use crate::model::template::words;

/// A name says more than a description, and a description's start more than its usage notes.
const NAME_WEIGHT: usize = 3;
const SUMMARY_BYTES: usize = 160;
const DESCRIPTION_BYTES: usize = 700;
const PARAMETER_BYTES: usize = 60;
const MAX_PARAMETERS: usize = 12;

const STOP_WORDS: &str = "a an the of to in on for from with and or by at as is are be it its this that these those i me my we our you your \
    can could should would will do does please want need some any into about what which who how when where so if then than there why whether much many have has had was were am all each up out";

/// Tools are named with a few stock words, and people use many more for the same things.
const SYNONYMS: [&str; 27] = [
    "create add new make insert append generate draw",
    "delete remove drop erase wipe destroy forget",
    "update edit change modify patch alter set fix",
    "get read fetch retrieve show view see display check inspect",
    "list enumerate",
    "search find lookup look locate query",
    "write save store",
    "directory folder dir",
    "repository repo",
    "database db",
    "record row",
    "document doc documentation",
    "issue ticket bug",
    "details info information metadata",
    "execute run exec evaluate",
    "send post notify",
    "pull pr",
    "memory remember recall",
    "invoice bill",
    "navigate visit",
    "wait pause sleep",
    "stop cancel abort kill",
    "website site webpage web",
    "javascript js",
    "kubernetes k8s",
    "chart graph plot diagram",
    "image picture photo",
];

pub struct Engine(SearchEngine<usize, u32, Words>);

struct Words {
    stemmer: Stemmer,
    /// From each stem to that of its group's first word.
    canonical: std::collections::HashMap<String, String>,
    stop_words: std::collections::HashSet<&'static str>,
}

impl Words {
    fn new() -> Self {
        let stemmer = Stemmer::create(Algorithm::English);
        let group = |group: &'static str| {
            group
                .split(' ')
                .map(move |word| (word, group.split(' ').next().unwrap_or(word)))
        };
        let canonical = SYNONYMS
            .into_iter()
            .flat_map(group)
            .map(|(word, first)| (stemmer.stem(word).into_owned(), format!("~{first}")))
            .collect();
        Self {
            stemmer,
            canonical,
            stop_words: STOP_WORDS.split_whitespace().collect(),
        }
    }
}

impl Tokenizer for Words {
    fn tokenize(&self, text: &str) -> Vec<String> {
        let mut tokens = Vec::new();
        for word in words(text)
            .iter()
            .filter(|word| !self.stop_words.contains(word.as_str()))
        {
            let stem = self.stemmer.stem(word).into_owned();
            tokens.push(self.canonical.get(&stem).cloned().unwrap_or(stem));
        }
        // Chinese and Japanese have no spaces, so each pair of neighbouring letters stands for a word.
        for run in text
            .split(|c: char| c.is_ascii() || !c.is_alphabetic())
            .filter(|run| !run.is_empty())
        {
            let letters: Vec<char> = run.to_lowercase().chars().collect();
            tokens.extend(letters.windows(2.min(letters.len())).map(String::from_iter));
        }
        tokens
    }
}

fn text_of(name: &str, entry: &Entry) -> String {
    let tool = Fields::parse(&entry.json).unwrap_or_default();
    let (description, schema) = (
        tool.text("description").unwrap_or_default(),
        tool.object("inputSchema"),
    );
    let start = |bytes: usize| &description[..description.floor_char_boundary(bytes)];
    let properties = schema.object("properties");
    let parameter = |(name, property): (&str, &str)| {
        let property = Fields::parse(property).unwrap_or_default();
        let (about, choices) = (
            property.text("description").unwrap_or_default(),
            property.raw("enum").unwrap_or_default(),
        );
        format!(
            "{name} {} {}",
            &about[..about.floor_char_boundary(PARAMETER_BYTES)],
            &choices[..choices.floor_char_boundary(PARAMETER_BYTES)]
        )
    };
    let parameters = properties
        .iter()
        .take(MAX_PARAMETERS)
        .map(parameter)
        .collect::<Vec<_>>()
        .join(" ");
    let (names, title) = (
        format!("{name} ").repeat(NAME_WEIGHT),
        tool.text("title").unwrap_or_default(),
    );
    [
        &names,
        entry.upstream.name(),
        &title,
        start(SUMMARY_BYTES),
        start(DESCRIPTION_BYTES),
        &parameters,
    ]
    .join(" ")
}

impl Index {
    /// The best tools first. The first search after a change builds the engine.
    pub fn search(&self, query: &str, limit: usize) -> Vec<&Entry> {
        let tools = self.list(Kind::Tools);
        let Engine(engine) = self.search.get_or_init(|| {
            let documents = tools
                .iter()
                .enumerate()
                .map(|(at, (name, entry))| Document::new(at, text_of(name, entry)));
            Engine(
                SearchEngineBuilder::with_tokenizer_and_documents(Words::new(), documents).build(),
            )
        });
        // A tool's own name may be a word that is too common to be indexed.
        let query = query.trim();
        let named = tools
            .get_index_of(query)
            .or_else(|| tools.values().position(|entry| entry.original == query));
        let found = engine
            .search(query, limit)
            .into_iter()
            .map(|result| result.document.id)
            .filter(|at| Some(*at) != named);
        named
            .into_iter()
            .chain(found)
            .take(limit)
            .map(|at| &tools[at])
            .collect()
    }
}
