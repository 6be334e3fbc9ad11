# The comparison in docs/comparing.md, which has the command. This plan was fixed before the run.
# Question: at four samples, does choosing by one visible test beat voting, and beat one call?
# Measure: the share of tasks that pass all their tests. It is run once, whatever comes out.
limit: 130
scorer: code
visible_tests: 1
template: "{{ whole_question }}\nReply with the code alone."
model: {temperature: 0.7, max_tokens: 256, context_window: 8192}
methods: [direct, vote, best-of-n]
sweep: {vote.n: [4], best-of-n.n: [2, 4]}
# Without their own words, all arms make one request, and so choose among the same samples.
prompts: {baselines.vote: "", kit.check_notice: ""}
share_calls: true
window: 1
